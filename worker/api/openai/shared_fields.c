#include "worker/api/openai/shared_fields.h"

#include <errno.h>

#include "worker/api/openai/fields.h"
#include "worker/base/numbers.h"

enum { NO_SEED = -1 }; // As in vLLM.

// vLLM's.
static const struct unhonoured UNHONOURED[] = {
    {"allowed_token_ids", NULL},
    {"bad_words", NULL},
    {"guided_grammar", NULL},
    {"kv_transfer_params", NULL},
    {"length_penalty", "1"},
    {"logits_processors", NULL},
    {"logprob_token_ids", NULL},
    {"priority", "0"},
    {"repetition_detection", NULL},
    {"spaces_between_special_tokens", "true"},
    {"structural_tag", NULL},
    {"thinking_token_budget", NULL},
    {"truncation_side", "\"left\""},
    {"use_beam_search", "false"},
    {"vllm_xargs", NULL},
};

// Only digits, and not too many of them.
static bool read_digits(const char *text, size_t size, uint64_t *value) {
  errno = 0;
  *value = strtoull(text, NULL, 10);
  return size > 0 && strspn(text, "0123456789") == size && errno == 0;
}

static bool read_seed(const json_t *body, uint64_t *seed, struct error *error) {
  const json_t *value = field_get(body, "seed");
  if (json_is_integer(value) && json_integer_value(value) != NO_SEED)
    *seed = (uint64_t)json_integer_value(value);
  return !value || json_is_integer(value) ||
         (json_is_string(value) &&
          read_digits(json_string_value(value), json_string_length(value), seed)) ||
         error_input(error, "seed: it must be an integer of 64 bits");
}

static bool read_sampling(const json_t *body, struct sampling *sampling, struct error *error) {
  return field_number(body, "temperature", &sampling->temperature, error) &&
         field_number(body, "top_p", &sampling->top_p, error) &&
         field_number(body, "min_p", &sampling->min_p, error) &&
         field_integer(body, "top_k", -1, INT32_MAX, &sampling->top_k, error) &&
         field_number(body, "repetition_penalty", &sampling->repetition_penalty, error) &&
         field_number(body, "frequency_penalty", &sampling->frequency_penalty, error) &&
         field_number(body, "presence_penalty", &sampling->presence_penalty, error) &&
         read_seed(body, &sampling->seed, error);
}

static bool read_biases(const json_t *body, struct generate_params *params, struct error *error) {
  json_t *biases = NULL, *value;
  if (!field_object(body, "logit_bias", &biases, error)) return false;
  const char *key;
  json_object_foreach(biases, key, value) {
    uint64_t id;
    struct token_bias entry = {0};
    if (!read_digits(key, strlen(key), &id) || id > INT32_MAX)
      return error_input(error, "logit_bias: its keys must be token ids");
    if (!field_number(biases, key, &entry.bias, error)) return error_prefix(error, "logit_bias");
    entry.id = (int32_t)id;
    array_push(&params->biases, entry);
  }
  return true;
}

// An empty string is what some clients send for none.
static bool read_stops(const json_t *body, struct generate_params *params, struct error *error) {
  const json_t *stop = field_get(body, "stop");
  size_t count = json_is_array(stop) ? json_array_size(stop) : stop && !field_is_text(stop, "");
  for (size_t i = 0; i < count; i++) {
    const json_t *each = json_is_array(stop) ? json_array_get(stop, i) : stop;
    if (!json_is_string(each))
      return error_input(error, "stop: it must be a string or a list of strings");
    stop_strings_add(&params->stops, json_string_value(each), json_string_length(each));
  }
  return field_read_ids(field_get(body, "stop_token_ids"), "stop_token_ids", &params->stop_ids,
                        error) &&
         field_flag(body, "ignore_eos", &params->ignores_eos, error);
}

static bool read_counts(const json_t *body, struct generate_params *params, struct error *error) {
  int choices = 1, min_tokens = 0, kept = 0;
  if (!field_integer(body, "n", 1, MAX_CHOICES, &choices, error) ||
      !field_integer(body, "min_tokens", 0, INT32_MAX, &min_tokens, error) ||
      !field_integer(body, "truncate_prompt_tokens", KEEP_WHAT_FITS, INT32_MAX, &kept, error))
    return false;
  params->choice_count = (uint32_t)choices;
  params->min_tokens = (uint32_t)min_tokens;
  params->kept_tokens = kept;
  return true;
}

static bool read_stream(const json_t *body, struct query *query, struct error *error) {
  json_t *options = NULL;
  return field_flag(body, "stream", &query->streams, error) &&
         field_object(body, "stream_options", &options, error) &&
         field_flag(options, "include_usage", &query->streams_usage, error) &&
         field_flag(options, "continuous_usage_stats", &query->streams_running_usage, error);
}

static bool read_output(const json_t *body, struct query *query, struct error *error) {
  bool skips_special = true;
  if (!field_flag(body, "skip_special_tokens", &skips_special, error) ||
      !field_flag(body, "include_stop_str_in_output", &query->keeps_stop_string, error) ||
      !field_flag(body, "return_token_ids", &query->returns_ids, error) ||
      !field_flag(body, "return_tokens_as_token_ids", &query->spells_tokens_as_ids, error) ||
      !field_integer(body, "prompt_logprobs", 0, MAX_ALTERNATIVES, &query->prompt_logprobs, error))
    return false;
  if (!skips_special) query->params.text_kind = TEXT_WITH_SPECIAL_TOKENS;
  return !query->streams || query->prompt_logprobs == NO_LOGPROBS ||
         error_input(error, "prompt_logprobs: they cannot be streamed");
}

static bool check_best_of(const json_t *body, uint32_t choice_count, struct error *error) {
  const json_t *best_of = field_get(body, "best_of");
  return !best_of || json_number_value(best_of) == 1 ||
         json_number_value(best_of) == choice_count ||
         error_input(error, "best_of: Lockstep does not support it; leave it out, or send n");
}

enum outcome shared_fields_read(const json_t *body, struct query *query, struct error *error) {
  struct generate_params *params = &query->params;
  if (!fields_check_honoured(body, UNHONOURED, COUNT_OF(UNHONOURED), error))
    return OUTCOME_UNSUPPORTED;
  if (!read_sampling(body, &params->sampling, error) || !read_biases(body, params, error) ||
      !read_stops(body, params, error) || !read_counts(body, params, error) ||
      !read_stream(body, query, error) || !read_output(body, query, error) ||
      !field_flag(body, "add_special_tokens", &params->adds_special_tokens, error) ||
      !field_text(body, "cache_salt", &params->cache_salt, error))
    return OUTCOME_INVALID;
  return check_best_of(body, params->choice_count, error) ? OUTCOME_OK : OUTCOME_UNSUPPORTED;
}
