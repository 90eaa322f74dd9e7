// The requests of /v1/chat/completions.
#include "worker/api/openai/fields.h"
#include "worker/api/openai/openai.h"
#include "worker/api/openai/shared_fields.h"
#include "worker/base/numbers.h"
#include "worker/chat/template.h"
#include "worker/serve/constraining.h"
#include "worker/serve/tokenizing.h"

static const struct unhonoured UNHONOURED[] = {
    {"audio", NULL},
    {"function_call", "\"none\""},
    {"functions", NULL},
    {"modalities", "[\"text\"]"},
    {"moderation", NULL},
    {"verbosity", "\"medium\""},
    // vLLM's.
    {"chat_template", NULL},
    {"echo", "false"},
    {"include_reasoning", "true"},
};

static bool may_call(const json_t *body) {
  return json_array_size(field_get(body, "tools")) &&
         !field_is_text(field_get(body, "tool_choice"), "none");
}

static bool check_tools(const struct service *service, const json_t *body, struct error *error) {
  const json_t *tools = field_get(body, "tools");
  for (size_t i = 0; i < json_array_size(tools); i++) {
    const json_t *type = field_get(json_array_get(tools, i), "type");
    if (type && !field_is_text(type, "function"))
      return error_input(error, "tools[%zu].type: Lockstep has no tools but functions", i);
  }
  if (field_get(body, "web_search_options")) // An empty one asks for a search too.
    return error_input(error, "web_search_options: Lockstep does not support it; leave it out");
  return !may_call(body) || service->reply_syntax.calls != CALLS_NONE ||
         error_input(error, "tools: the model's chat template shows no format of calls that "
                            "Lockstep reads; see --tool-call-parser and --chat-template");
}

static void set_default_argument(json_t *body, const char *name, json_t *value) {
  if (!field_get(body, "chat_template_kwargs"))
    json_object_set_new(body, "chat_template_kwargs", json_object());
  json_t *arguments = field_get(body, "chat_template_kwargs");
  if (!field_get(arguments, name)) json_object_set(arguments, name, value);
}

// Only a template can act on it.
static bool pass_effort(const struct service *service, json_t *body, struct error *error) {
  json_t *effort = field_get(body, "reasoning_effort");
  if (!effort) return true;
  if (strstr(chat_template_source(service->chat_template), "reasoning_effort"))
    set_default_argument(body, "reasoning_effort", effort);
  else if (field_is_text(effort, "none"))
    set_default_argument(body, "enable_thinking", json_false());
  else
    return error_input(error, "reasoning_effort: the model's chat template has no such setting; "
                              "leave it out, or send \"none\"");
  return true;
}

static enum outcome render(const struct service *service, json_t *body, struct bytes *text,
                           struct error *error) {
  if (!tokenizing_is_possible(service, "messages", error)) return OUTCOME_INVALID;
  if (!pass_effort(service, body, error)) return OUTCOME_UNSUPPORTED;
  return tokenizing_render_chat(service, body, text, error) ? OUTCOME_OK : OUTCOME_INVALID;
}

static bool read_own_fields(const json_t *body, struct query *query, struct error *error) {
  int max_tokens = 0, alternatives = 0;
  bool has_logprobs = false, calls_in_parallel = true;
  if (!field_integer(body, "max_tokens", 1, INT32_MAX, &max_tokens, error) ||
      !field_integer(body, "max_completion_tokens", 1, INT32_MAX, &max_tokens, error) ||
      !field_flag(body, "logprobs", &has_logprobs, error) ||
      !field_integer(body, "top_logprobs", 0, MAX_ALTERNATIVES, &alternatives, error) ||
      !field_flag(body, "parallel_tool_calls", &calls_in_parallel, error))
    return false;
  query->params.max_tokens = (uint32_t)max_tokens;
  query->params.adds_special_tokens = false;
  query->logprobs = has_logprobs ? alternatives : NO_LOGPROBS;
  query->makes_one_call = !calls_in_parallel;
  return has_logprobs || !alternatives ||
         error_input(error, "top_logprobs: it needs logprobs to be true");
}

enum outcome openai_read_chat(const struct service *service, json_t *body, struct query *query,
                              struct error *error) {
  if (!fields_check_honoured(body, UNHONOURED, COUNT_OF(UNHONOURED), error) ||
      !check_tools(service, body, error))
    return OUTCOME_UNSUPPORTED;
  if (!read_own_fields(body, query, error)) return OUTCOME_INVALID;
  array_push(&query->prompts, (struct prompt){0});
  struct bytes *text = &query->prompts.items[0].text;
  enum outcome outcome = shared_fields_read(body, query, error);
  if (outcome == OUTCOME_OK) outcome = render(service, body, text, error);
  if (outcome != OUTCOME_OK) return outcome;
  if (may_call(body)) query->tools = json_incref(field_get(body, "tools"));
  query->syntax =
      reply_syntax_for_prompt(service->reply_syntax, query->tools, text->items, text->count);
  if (reply_syntax_needs_special_tokens(query->syntax, service->tokenizer))
    query->params.text_kind = TEXT_WITH_SPECIAL_TOKENS;
  if (!constraining_read(service, body, query->syntax, &query->params, error))
    return OUTCOME_INVALID;
  query->syntax.is_constrained = query->params.grammar.ebnf.count > 0;
  return OUTCOME_OK;
}

enum outcome openai_tokenize_chat(const struct service *service, json_t *body,
                                  struct token_ids *ids, struct error *error) {
  struct bytes text = {0};
  bool adds_special = false;
  if (!field_flag(body, "add_special_tokens", &adds_special, error)) return OUTCOME_INVALID;
  enum outcome outcome = render(service, body, &text, error);
  if (outcome == OUTCOME_OK &&
      !tokenizing_encode(service, text.items, text.count, adds_special, SIZE_MAX, ids, error))
    outcome = OUTCOME_INVALID;
  array_free(&text);
  return outcome;
}
