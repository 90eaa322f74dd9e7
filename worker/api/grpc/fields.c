#include "worker/api/grpc/fields.h"

#include <math.h>

#include "worker/base/random.h"
#include "worker/base/utf8.h"

bool fields_need_tokenizer(const struct service *service, const char *field, struct error *error) {
  return service->tokenizer ||
         error_input(error, "%s: this model has no tokenizer, so it knows token ids alone", field);
}

static bool check_id(const struct service *service, const char *field, uint32_t id,
                     struct error *error) {
  return id < (uint32_t)service->config->vocab_size ||
         error_input(error, "%s: token id %u is beyond the vocabulary of %d", field, id,
                     service->config->vocab_size);
}

static bool check_count(const char *field, size_t count, size_t max, struct error *error) {
  return count <= max || error_input(error, "%s: %zu is over the limit of %zu", field, count, max);
}

// NaN is in no range.
static bool check_range(const char *field, float value, float min, float max, struct error *error) {
  return (value >= min && value <= max) ||
         error_input(error, "sampling.%s: %g is not between %g and %g", field, value, min, max);
}

bool fields_read_ids(const struct service *service, const char *field, const uint32_t *values,
                     size_t count, struct token_ids *ids, struct error *error) {
  for (size_t i = 0; i < count; i++)
    if (!check_id(service, field, values[i], error)) return false;
  array_append(ids, values, count);
  return true;
}

bool fields_read_text(const struct service *service, ProtobufCBinaryData text,
                      bool add_special_tokens, struct token_ids *ids, struct error *error) {
  if (!fields_need_tokenizer(service, "text", error)) return false;
  return tokenizer_encode(service->tokenizer, text.len ? (const char *)text.data : "", text.len,
                          add_special_tokens, ids, error) ||
         error_prefix(error, "text");
}

static bool read_prompt(const struct service *service, const Lockstep__V1__GenerateRequest *message,
                        struct token_ids *prompt, struct error *error) {
  if (message->prompt_case == LOCKSTEP__V1__GENERATE_REQUEST__PROMPT_TOKENS) {
    if (!fields_read_ids(service, "tokens", message->tokens->ids, message->tokens->n_ids, prompt,
                         error))
      return false;
  } else if (message->prompt_case == LOCKSTEP__V1__GENERATE_REQUEST__PROMPT_TEXT &&
             message->text.len) {
    if (!fields_read_text(service, message->text, true, prompt, error)) return false;
    // A tokenizer can know added tokens that its model has no embedding for.
    for (size_t i = 0; i < prompt->count; i++)
      if (!check_id(service, "text", (uint32_t)prompt->items[i], error)) return false;
  }
  return prompt->count > 0 || error_input(error, "prompt: it is empty; set text or tokens");
}

static bool read_lengths(const struct service *service,
                         const Lockstep__V1__GenerateRequest *message, struct request *request,
                         struct error *error) {
  size_t prompt = request->prompt.count, context = (size_t)service->max_context;
  size_t least = message->score_only ? 0 : MAX(message->max_tokens, 1);
  if (prompt + least > context)
    return error_input(error, "prompt and max_tokens: %zu + %zu tokens exceed the context of %zu",
                       prompt, least, context);
  request->max_tokens =
      (int)(message->max_tokens || message->score_only ? least : context - prompt);
  if (!message->score_only && message->min_tokens > (uint32_t)request->max_tokens)
    return error_input(error, "min_tokens: %u is more than the %d that may be generated",
                       message->min_tokens, request->max_tokens);
  request->min_tokens = (int)MIN(message->min_tokens, (uint32_t)request->max_tokens);

  if (!message->prompt_logprobs && !message->score_only) return true;
  if (message->prompt_logprobs_from > prompt)
    return error_input(error, "prompt_logprobs_from: %u is beyond the prompt's length, %zu",
                       message->prompt_logprobs_from, prompt);
  request->score_from = (int)MAX(message->prompt_logprobs_from, 1);
  return true;
}

static bool read_biases(const struct service *service, const Lockstep__V1__Sampling *message,
                        struct request *request, struct error *error) {
  if (!check_count("sampling.logit_bias", message->n_logit_bias, MAX_BIAS_ENTRIES, error))
    return false;
  for (size_t i = 0; i < message->n_logit_bias; i++) {
    uint32_t id = message->logit_bias[i]->key;
    float bias = message->logit_bias[i]->value;
    if (!check_id(service, "sampling.logit_bias", id, error) ||
        (bias != -INFINITY &&
         !check_range("logit_bias", bias, -MAX_SAMPLING_MAGNITUDE, MAX_SAMPLING_MAGNITUDE, error)))
      return false;
    array_push(&request->biases, (struct token_bias){(int32_t)id, bias});
  }
  return true;
}

static bool read_sampling(const struct service *service, const Lockstep__V1__Sampling *message,
                          struct request *request, struct error *error) {
  static const Lockstep__V1__Sampling UNSET = LOCKSTEP__V1__SAMPLING__INIT;
  const float max = MAX_SAMPLING_MAGNITUDE;
  const struct generation_defaults *defaults = &service->config->defaults;
  if (!message) message = &UNSET;
#define CHOSEN(field) (message->field##_choice_case ? message->field : defaults->field)
  uint32_t top_k = message->top_k_choice_case ? message->top_k : (uint32_t)defaults->top_k;
  struct sampling *s = &request->sampling;
  *s = (struct sampling){.repetition_penalty = CHOSEN(repetition_penalty),
                         .frequency_penalty = message->frequency_penalty,
                         .presence_penalty = message->presence_penalty,
                         .temperature = CHOSEN(temperature),
                         .top_k = top_k < (uint32_t)service->config->vocab_size ? (int)top_k : 0,
                         .top_p = CHOSEN(top_p),
                         .min_p = CHOSEN(min_p),
                         .seed = message->seed_choice_case ? message->seed : random_fresh()};
  return check_range("temperature", s->temperature, 0, max, error) &&
         check_range("top_p", s->top_p, 0, 1, error) &&
         check_range("min_p", s->min_p, 0, 1, error) &&
         check_range("repetition_penalty", s->repetition_penalty, 1 / max, max, error) &&
         check_range("frequency_penalty", s->frequency_penalty, -max, max, error) &&
         check_range("presence_penalty", s->presence_penalty, -max, max, error) &&
         read_biases(service, message, request, error);
}

static bool read_stops(const struct service *service, const Lockstep__V1__GenerateRequest *message,
                       struct request *request, struct error *error) {
  if (!check_count("stop", message->n_stop, MAX_STOP_STRINGS, error) ||
      (message->n_stop && !fields_need_tokenizer(service, "stop", error)))
    return false;
  for (size_t i = 0, bytes = 0; i < message->n_stop; i++) {
    ProtobufCBinaryData stop = message->stop[i];
    bytes += stop.len;
    if (stop.len == 0) return error_input(error, "stop: string %zu is empty", i);
    if (bytes > MAX_STOP_BYTES)
      return error_input(error, "stop: the strings are over the limit of %d bytes", MAX_STOP_BYTES);
    if (utf8_valid_bytes((const char *)stop.data, stop.len) < stop.len)
      return error_input(error, "stop: string %zu is not valid UTF-8", i);
  }
  const struct model_config *config = service->config;
  for (int i = 0; i < config->eos_count && !message->ignore_eos; i++)
    if (config->eos_ids[i] < config->vocab_size) array_push(&request->eos_ids, config->eos_ids[i]);
  return check_count("stop_token_ids", message->n_stop_token_ids, MAX_STOP_TOKEN_IDS, error) &&
         fields_read_ids(service, "stop_token_ids", message->stop_token_ids,
                         message->n_stop_token_ids, &request->stop_ids, error);
}

bool fields_read_request(const struct service *service,
                         const Lockstep__V1__GenerateRequest *message, struct request *request,
                         struct error *error) {
  if (!check_count("top_logprobs", message->top_logprobs, MAX_ALTERNATIVES, error) ||
      !read_sampling(service, message->sampling, request, error) ||
      !read_stops(service, message, request, error) ||
      !read_prompt(service, message, &request->prompt, error))
    return false;
  request->sampling.alternative_count = (int)message->top_logprobs;
  return read_lengths(service, message, request, error);
}
