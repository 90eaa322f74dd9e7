#include "worker/serve/params.h"

#include <math.h>

#include "worker/base/numbers.h"
#include "worker/base/random.h"
#include "worker/base/utf8.h"
#include "worker/serve/tokenizing.h"

struct generate_params params_defaults(const struct service *service) {
  const struct generation_defaults *defaults = &service->config->generation.defaults;
  return (struct generate_params){.adds_special_tokens = true,
                                  .ids_field = "tokens",
                                  .choice_count = 1,
                                  .sampling = {.repetition_penalty = defaults->repetition_penalty,
                                               .temperature = defaults->temperature,
                                               .top_k = defaults->top_k,
                                               .top_p = defaults->top_p,
                                               .min_p = defaults->min_p,
                                               .seed = random_fresh()},
                                  .stops_see_special_tokens = true,
                                  .text_kind = TEXT_PLAIN};
}

// Gives an array that shares its items a copy of them.
#define UNSHARE(array)                                                                             \
  do {                                                                                             \
    __typeof__(array) shared = (array);                                                            \
    (array) = (__typeof__(array)){0};                                                              \
    if (shared.count) array_append(&(array), shared.items, shared.count);                          \
  } while (0)

struct generate_params params_copy(const struct generate_params *params) {
  struct generate_params copy = *params;
  UNSHARE(copy.id);
  UNSHARE(copy.chat);
  UNSHARE(copy.text);
  UNSHARE(copy.ids);
  UNSHARE(copy.cache_salt);
  UNSHARE(copy.biases);
  UNSHARE(copy.stops.text);
  UNSHARE(copy.stops.ends);
  UNSHARE(copy.stop_ids);
  UNSHARE(copy.grammar.ebnf);
  UNSHARE(copy.constraint);
  return copy;
}

void params_free(struct generate_params *params) {
  array_free(&params->id);
  array_free(&params->chat);
  array_free(&params->text);
  array_free(&params->ids);
  array_free(&params->cache_salt);
  array_free(&params->biases);
  stop_strings_free(&params->stops);
  array_free(&params->stop_ids);
  array_free(&params->grammar.ebnf);
  array_free(&params->constraint);
}

size_t params_bytes(const struct generate_params *params) {
  return params->chat.count + params->text.count + params->stops.text.count +
         params->grammar.ebnf.count + params->constraint.count +
         (params->ids.count + params->stop_ids.count) * sizeof(int32_t) +
         params->biases.count * sizeof(struct token_bias);
}

size_t params_rule_bytes(const struct generate_params *params) {
  size_t choice_bytes =
      params->stop_ids.count * sizeof(int32_t) + params->biases.count * sizeof(struct token_bias);
  return stop_automaton_bytes(&params->stops) + params->choice_count * choice_bytes;
}

static bool check_count(const char *field, size_t count, size_t max, struct error *error) {
  return count <= max || error_input(error, "%s: %zu is over the limit of %zu", field, count, max);
}

static bool check_size(const char *field, const struct bytes *text, size_t max_bytes,
                       struct error *error) {
  return text->count <= max_bytes || error_input(error, "%s: %zu bytes are over the limit of %zu",
                                                 field, text->count, max_bytes);
}

// NaN is in no range.
static bool check_range(const char *field, float value, float min, float max, struct error *error) {
  return (value >= min && value <= max) ||
         error_input(error, "sampling.%s: %g is not between %g and %g", field, value, min, max);
}

static bool check_choices(const struct service *service, uint32_t count, struct error *error) {
  if (count == 0) return error_input(error, "n: it must be at least 1");
  if (!check_count("n", count, MAX_CHOICES, error)) return false;
  return count <= service->max_requests ||
         error_input(error, "n: %u is more than the %zu that --max-batch and --max-queue admit",
                     count, service->max_requests);
}

static bool check_sampling(const struct sampling *sampling, struct error *error) {
  const float max = MAX_SAMPLING_MAGNITUDE;
  return check_range("temperature", sampling->temperature, 0, max, error) &&
         check_range("top_p", sampling->top_p, 0, 1, error) &&
         check_range("min_p", sampling->min_p, 0, 1, error) &&
         check_range("repetition_penalty", sampling->repetition_penalty, 1 / max, max, error) &&
         check_range("frequency_penalty", sampling->frequency_penalty, -max, max, error) &&
         check_range("presence_penalty", sampling->presence_penalty, -max, max, error);
}

static bool check_biases(const struct service *service, const struct generate_params *params,
                         struct error *error) {
  const float max = MAX_SAMPLING_MAGNITUDE;
  if (!check_count("sampling.logit_bias times n", params->biases.count * params->choice_count,
                   MAX_CALL_BIAS_ENTRIES, error))
    return false;
  for (size_t i = 0; i < params->biases.count; i++) {
    struct token_bias entry = params->biases.items[i];
    if (!tokenizing_check_ids(service, "sampling.logit_bias", &entry.id, 1, error) ||
        (entry.bias != -INFINITY && !check_range("logit_bias", entry.bias, -max, max, error)))
      return false;
  }
  return true;
}

static bool check_stops(const struct service *service, const struct generate_params *params,
                        struct error *error) {
  const struct stop_strings *stops = &params->stops;
  if (!check_size("stop", &stops->text, MAX_STOP_BYTES, error) ||
      (stops->ends.count && !tokenizing_is_possible(service, "stop", error)))
    return false;
  for (size_t i = 0, size; i < stops->ends.count; i++) {
    const char *stop = stop_strings_at(stops, i, &size);
    if (size == 0) return error_input(error, "stop: string %zu is empty", i);
    if (utf8_valid_bytes(stop, size) < size)
      return error_input(error, "stop: string %zu is not valid UTF-8", i);
  }
  const struct token_ids *ids = &params->stop_ids;
  return tokenizing_check_ids(service, "stop_token_ids", ids->items, ids->count, error);
}

static size_t least_room(const struct generate_params *params) {
  return params->generates_nothing ? 0 : MAX(params->max_tokens, 1);
}

size_t params_kept_count(const struct service *service, const struct generate_params *params,
                         size_t count) {
  int64_t kept = params->kept_tokens;
  if (kept == KEEP_WHAT_FITS) kept = MAX(service->max_context - (int64_t)least_room(params), 1);
  return kept ? MIN((size_t)kept, count) : count;
}

static size_t prompt_count(const struct service *service, const struct generate_params *params) {
  return params_kept_count(service, params, params->ids.count);
}

static const int32_t *prompt_ids(const struct service *service,
                                 const struct generate_params *params) {
  return params->ids.items + params->ids.count - prompt_count(service, params);
}

// For a prompt that fits.
static uint32_t most_generated(const struct service *service,
                               const struct generate_params *params) {
  if (params->generates_nothing) return 0;
  return params->max_tokens
             ? params->max_tokens
             : (uint32_t)((size_t)service->max_context - prompt_count(service, params));
}

static bool check_fit(const struct service *service, const struct generate_params *params,
                      size_t prompt, struct error *error) {
  size_t least = least_room(params);
  return prompt + least <= (size_t)service->max_context ||
         error_input(error, "prompt and max_tokens: %zu + %zu tokens exceed the context of %d",
                     prompt, least, service->max_context);
}

static bool check_positions(const struct service *service, const struct generate_params *params,
                            struct error *error) {
  uint32_t most = most_generated(service, params);
  if (!params->generates_nothing && params->min_tokens > most)
    return error_input(error, "min_tokens: %u is more than the %u that may be generated",
                       params->min_tokens, most);
  return params->score_from <= prompt_count(service, params) ||
         error_input(error, "prompt_logprobs_from: %u is beyond the prompt's length, %zu",
                     params->score_from, prompt_count(service, params));
}

static enum outcome check_ids(const struct service *service, const struct generate_params *params,
                              const char *field, struct error *error) {
  if (params->ids.count == 0) {
    error_input(error, "prompt: it is empty; set text or %s", params->ids_field);
    return OUTCOME_INVALID;
  }
  if (!check_fit(service, params, prompt_count(service, params), error)) return OUTCOME_TOO_LONG;
  bool is_valid = tokenizing_check_ids(service, field, prompt_ids(service, params),
                                       prompt_count(service, params), error) &&
                  check_positions(service, params, error);
  return is_valid ? OUTCOME_OK : OUTCOME_INVALID;
}

// Where only a text's end is kept, all of it is needed.
static size_t most_tokenized(const struct service *service, const struct generate_params *params) {
  return params->kept_tokens ? SIZE_MAX : (size_t)service->max_context + MAX_EXCESS_TOKENS;
}

static enum outcome refuse_text(const struct service *service, const struct generate_params *params,
                                struct error *error) {
  error_input(error,
              "prompt: the text of %zu bytes has over %zu tokens, which exceed the context of %d",
              params->text.count, most_tokenized(service, params), service->max_context);
  return OUTCOME_TOO_LONG;
}

static enum outcome check_text(const struct service *service, const struct generate_params *params,
                               struct error *error) {
  if (!tokenizing_is_possible(service, "text", error)) return OUTCOME_INVALID;
  size_t token_bytes = MAX(tokenizer_longest_token_bytes(service->tokenizer), 1);
  bool may_fit = params->text.count / token_bytes <= most_tokenized(service, params);
  return may_fit ? OUTCOME_OK : refuse_text(service, params, error);
}

static bool check_lists(struct list_counts counts, struct error *error) {
  return check_count("sampling.logit_bias", counts.biases, MAX_BIAS_ENTRIES, error) &&
         check_count("stop", counts.stops, MAX_STOP_STRINGS, error) &&
         check_count("stop_token_ids", counts.stop_ids, MAX_STOP_TOKEN_IDS, error);
}

enum outcome params_check_counts(const struct service *service,
                                 const struct generate_params *params, struct list_counts counts,
                                 struct error *error) {
  if (!check_lists(counts, error)) return OUTCOME_INVALID;
  return !counts.ids || check_fit(service, params, counts.ids, error) ? OUTCOME_OK
                                                                      : OUTCOME_TOO_LONG;
}

enum outcome params_check(const struct service *service, const struct generate_params *params,
                          struct error *error) {
  struct list_counts counts = {.biases = params->biases.count,
                               .stops = params->stops.ends.count,
                               .stop_ids = params->stop_ids.count};
  if (!check_lists(counts, error) || !check_size("request_id", &params->id, MAX_ID_BYTES, error) ||
      !check_size("cache_salt", &params->cache_salt, REQUEST_MAX_SALT_BYTES, error) ||
      !check_choices(service, params->choice_count, error) ||
      !check_count("top_logprobs", params->top_logprobs, MAX_ALTERNATIVES, error) ||
      !check_sampling(&params->sampling, error) || !check_biases(service, params, error) ||
      !check_stops(service, params, error))
    return OUTCOME_INVALID;
  if (params->read_chat) return OUTCOME_OK;
  return params->text.count ? check_text(service, params, error)
                            : check_ids(service, params, params->ids_field, error);
}

static enum outcome render_chat(const struct service *service, struct generate_params *params,
                                struct error *error) {
  json_t *request = params->read_chat(&params->chat, error);
  bool rendered = request && tokenizing_render_chat(service, request, &params->text, error);
  json_decref(request);
  params->adds_special_tokens = false;
  return rendered ? check_text(service, params, error) : OUTCOME_INVALID;
}

enum outcome params_tokenize(const struct service *service, struct generate_params *params,
                             struct error *error) {
  enum outcome outcome = params->read_chat ? render_chat(service, params, error) : OUTCOME_OK;
  if (outcome != OUTCOME_OK) return outcome;
  if (params->text.count == 0) return OUTCOME_OK;
  size_t most = most_tokenized(service, params);
  params->ids.count = 0;
  if (!tokenizing_encode(service, params->text.items, params->text.count,
                         params->adds_special_tokens, most, &params->ids, error))
    return OUTCOME_INVALID;
  if (params->ids.count > most) return refuse_text(service, params, error);
  // A tokenizer can know added tokens that its model has no embedding for.
  return check_ids(service, params, "text", error);
}

void params_add_checkpoint_stops(const struct service *service, struct generate_params *params) {
  if (params->ignores_eos) return;
  const struct generation_settings *generation = &service->config->generation;
  for (int i = 0; i < generation->stop_count; i++)
    stop_strings_add(&params->stops, generation->stops[i], strlen(generation->stops[i]));
}

void params_fill_request(const struct service *service, const struct generate_params *params,
                         size_t choice, struct request *request) {
  const struct model_config *config = service->config;
  array_append(&request->prompt, prompt_ids(service, params), prompt_count(service, params));
  array_append(&request->cache_salt, params->cache_salt.items, params->cache_salt.count);
  request->max_tokens = (int)most_generated(service, params);
  request->min_tokens = (int)MIN(params->min_tokens, (uint32_t)request->max_tokens);
  if (params->score_from) request->score_from = (int)params->score_from;

  struct sampling *sampling = &request->sampling;
  *sampling = params->sampling;
  sampling->seed += choice;
  sampling->alternative_count = (int)params->top_logprobs;
  if (sampling->top_k < 0 || sampling->top_k >= config->vocab_size) sampling->top_k = 0;
  array_append(&request->biases, params->biases.items, params->biases.count);
  // Of two biases for one id the later holds, so a request cannot lift a ban.
  for (int i = 0; i < config->generation.banned_count && request->max_tokens > 0; i++)
    array_push(&request->biases, (struct token_bias){config->generation.banned_ids[i], -INFINITY});

  array_append(&request->stop_ids, params->stop_ids.items, params->stop_ids.count);
  for (int i = 0; i < config->generation.eos_count && !params->ignores_eos; i++)
    if (config->generation.eos_ids[i] < config->vocab_size)
      array_push(&request->eos_ids, config->generation.eos_ids[i]);
}
