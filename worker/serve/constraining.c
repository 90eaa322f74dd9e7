#include "worker/serve/constraining.h"

#include "worker/base/numbers.h"
#include "worker/text/detokenizer.h"

// Enough to spell a marker of reasoning, and the white space after it, byte by byte.
enum { PROMPT_END_TOKENS = 32 };

void constraining_end_ids(const struct service *service, const struct token_ids *stop_ids,
                          struct token_ids *ids) {
  const struct model_config *config = service->config;
  array_append(ids, stop_ids->items, stop_ids->count);
  for (int i = 0; i < config->generation.eos_count; i++)
    if (config->generation.eos_ids[i] < config->vocab_size)
      array_push(ids, config->generation.eos_ids[i]);
}

bool constraining_read(const struct service *service, const json_t *request,
                       struct reply_syntax syntax, struct generate_params *params,
                       struct error *error) {
  if (!grammar_source_read(&params->grammar, request, syntax, error)) return false;
  if (!params->grammar.ebnf.count) return true;
  if (params->grammar.has_markers && params->text_kind == TEXT_PLAIN)
    params->text_kind = TEXT_WITH_SPECIAL_TOKENS;
  struct token_ids end_ids = {0};
  constraining_end_ids(service, &params->stop_ids, &end_ids);
  bool can_end = end_ids.count > 0;
  array_free(&end_ids);
  if (!service->tokenizer)
    return error_input(error, "this model has no tokenizer, so its text cannot be constrained");
  return can_end || error_input(error, "stop_token_ids: this model has no end id, and a "
                                       "constrained text needs one");
}

// Nothing splits the text here, so an answer comes at once unless the prompt has opened reasoning.
static struct reply_syntax syntax_after(const struct service *service, const struct token_ids *ids,
                                        const json_t *tools) {
  struct bytes end = {0};
  for (size_t i = ids->count - MIN(ids->count, PROMPT_END_TOKENS);
       service->tokenizer && i < ids->count; i++)
    detokenizer_spell(service->tokenizer, ids->items[i], true, &end);
  struct reply_syntax syntax =
      reply_syntax_for_prompt(service->reply_syntax, tools, end.items, end.count);
  if (!syntax.starts_in_reasoning && !syntax.calls) syntax.reasoning = REASONING_NONE;
  array_free(&end);
  return syntax;
}

bool constraining_read_packed(const struct service *service, struct generate_params *params,
                              struct error *error) {
  if (!params->read_constraint) return true;
  json_t *request = params->read_constraint(&params->constraint, error);
  if (!request) return false;
  struct reply_syntax syntax =
      syntax_after(service, &params->ids, json_object_get(request, "tools"));
  bool is_read = constraining_read(service, request, syntax, params, error);
  json_decref(request);
  return is_read;
}
