#include "worker/api/openai/query.h"

#include "worker/base/numbers.h"
#include "worker/serve/tokenizing.h"

struct query query_defaults(const struct service *service) {
  struct query query = {
      .params = params_defaults(service), .logprobs = NO_LOGPROBS, .prompt_logprobs = NO_LOGPROBS};
  query.params.ids_field = "prompt";
  return query;
}

void query_free(struct query *query) {
  params_free(&query->params);
  for (size_t i = 0; i < query->prompts.count; i++) {
    array_free(&query->prompts.items[i].text);
    array_free(&query->prompts.items[i].ids);
  }
  array_free(&query->prompts);
  json_decref(query->tools);
  json_decref(query->kept);
}

struct generate_params query_params(const struct query *query, const struct prompt *prompt) {
  struct generate_params params = params_copy(&query->params);
  array_append(&params.ids, prompt->ids.items, prompt->ids.count);
  return params;
}

// The prompt keeps only the ids that are used.
static enum outcome tokenize(const struct service *service, const struct query *query,
                             struct prompt *prompt, struct error *error) {
  struct generate_params params = query->params; // Borrows its arrays.
  params.text = prompt->text;
  params.ids = prompt->ids;
  enum outcome outcome = params_check(service, &params, error);
  if (outcome == OUTCOME_OK) outcome = params_tokenize(service, &params, error);
  struct token_ids all = params.ids;
  size_t used = params_kept_count(service, &params, all.count);
  prompt->ids = (struct token_ids){0};
  if (used) array_append(&prompt->ids, all.items + all.count - used, used);
  if (used < all.count || !query->echoes) array_free(&prompt->text);
  array_free(&all);
  return outcome;
}

static bool check_choices(const struct service *service, const struct query *query,
                          struct error *error) {
  size_t most = MIN(service->max_requests, MAX_QUERY_CHOICES), count = query->prompts.count;
  return count == 1 || count * query->params.choice_count <= most ||
         error_input(error, "prompt: %zu prompts times n are over the limit of %zu choices", count,
                     most);
}

enum outcome query_prepare(const struct service *service, struct query *query,
                           struct error *error) {
  struct generate_params *params = &query->params;
  params->top_logprobs = (uint32_t)MAX(MAX(query->logprobs, query->prompt_logprobs), 0);
  params->score_from =
      query->prompt_logprobs != NO_LOGPROBS || (query->echoes && query->logprobs != NO_LOGPROBS);
  if (!check_choices(service, query, error)) return OUTCOME_INVALID;
  size_t bytes = 0;
  for (size_t i = 0; i < query->prompts.count; i++) {
    struct prompt *prompt = &query->prompts.items[i];
    enum outcome outcome = tokenize(service, query, prompt, error);
    if (outcome != OUTCOME_OK) return outcome;
    if (query->echoes && !prompt->text.count && service->tokenizer &&
        !tokenizing_decode(service, prompt->ids.items, prompt->ids.count, &prompt->text, error))
      return OUTCOME_INVALID;
    bytes += params_bytes(params) * params->choice_count + prompt->text.count;
    if (i > 0 && bytes > MAX_QUERY_BYTES) {
      error_input(error,
                  "prompt: with their echoes and their copies of logit_bias and stop, the "
                  "prompts are over the limit of %d bytes",
                  MAX_QUERY_BYTES);
      return OUTCOME_INVALID;
    }
  }
  return OUTCOME_OK;
}
