#include "worker/serve/choices.h"

#include "worker/base/numbers.h"
#include "worker/serve/constraining.h"

// A constrained text must be its tokens' bytes and no more, so it follows a plain word in place of
// the prompt. That might leave half a character open, or have the first space stripped.
static struct detokenizer *start_text(const struct service *service,
                                      const struct generate_params *params,
                                      const struct token_ids *prompt) {
  struct token_ids word = {0};
  if (params->grammar.ebnf.count) {
    tokenizer_encode(service->tokenizer, "a", 1, false, &word, &(struct error){0});
    prompt = &word;
  }
  struct detokenizer *detokenizer =
      detokenizer_create(service->tokenizer, prompt->items, prompt->count,
                         params->text_kind == TEXT_WITH_SPECIAL_TOKENS);
  array_free(&word);
  return detokenizer;
}

enum outcome choices_make(struct choices *choices, const struct service *service,
                          struct generate_params *params, const struct sink *sink,
                          struct error *error) {
  enum outcome outcome = params_tokenize(service, params, error);
  if (outcome != OUTCOME_OK) return outcome;
  if (!constraining_read_packed(service, params, error)) return OUTCOME_INVALID;
  params_add_checkpoint_stops(service, params);
  *choices = (struct choices){.items = NEW(struct completion *, params->choice_count),
                              .count = params->choice_count,
                              .stops = stop_automaton_create(&params->stops)};
  struct detokenizer *first = NULL;
  for (size_t i = 0; i < choices->count; i++) {
    struct request *request = request_create(sink->wake, sink->context);
    params_fill_request(service, params, i, request);
    choices->prompt_tokens = request->prompt.count;
    struct detokenizer *own = NULL;
    if (first)
      own = detokenizer_copy(first);
    else if (service->tokenizer && params->text_kind != TEXT_NONE)
      own = first = start_text(service, params, &request->prompt);
    struct transcript_options text = {.stops = choices->stops,
                                      .exempt_tokens = MAX(request->min_tokens - 1, 0),
                                      .stops_see_special_tokens = params->stops_see_special_tokens};
    choices->items[i] = completion_create(request, own ? transcript_create(own, text) : NULL);
  }
  return OUTCOME_OK;
}

void choices_constrain(const struct choices *choices, const struct service *service,
                       const struct grammar *grammar) {
  struct token_ids end_ids = {0};
  constraining_end_ids(service, &completion_request(choices->items[0])->stop_ids, &end_ids);
  for (size_t i = 0; i < choices->count; i++)
    completion_request(choices->items[i])->constraint = grammar_start(grammar, &end_ids);
  array_free(&end_ids);
}

void choices_free(struct choices *choices) {
  for (size_t i = 0; i < choices->count; i++) choices_drop(choices, i);
  free(choices->items);
  stop_automaton_free(choices->stops);
  *choices = (struct choices){0};
}

bool choices_submit(const struct choices *choices, const struct service *service) {
  struct request *requests[MAX_CHOICES];
  for (size_t i = 0; i < choices->count; i++) requests[i] = completion_request(choices->items[i]);
  return service->submit(service->engine, requests, choices->count);
}

void choices_cancel(const struct choices *choices) {
  for (size_t i = 0; i < choices->count; i++)
    if (choices->items[i]) request_cancel(completion_request(choices->items[i]));
}

void choices_drop(struct choices *choices, size_t index) {
  if (choices->items[index]) completion_free(choices->items[index]);
  choices->items[index] = NULL;
}
