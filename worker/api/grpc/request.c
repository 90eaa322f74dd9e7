// A GenerateRequest as plain parameters.
#include "worker/api/grpc/inference.h"
#include "worker/base/numbers.h"

static void read_sampling(const Lockstep__V1__Sampling *message, struct generate_params *params) {
  struct sampling *sampling = &params->sampling;
  if (message->temperature_choice_case) sampling->temperature = message->temperature;
  if (message->top_k_choice_case) sampling->top_k = (int32_t)MIN(message->top_k, INT32_MAX);
  if (message->top_p_choice_case) sampling->top_p = message->top_p;
  if (message->min_p_choice_case) sampling->min_p = message->min_p;
  if (message->seed_choice_case) sampling->seed = message->seed;
  if (message->repetition_penalty_choice_case)
    sampling->repetition_penalty = message->repetition_penalty;
  sampling->frequency_penalty = message->frequency_penalty;
  sampling->presence_penalty = message->presence_penalty;
  for (size_t i = 0; i < message->n_logit_bias; i++) {
    const Lockstep__V1__Sampling__LogitBiasEntry *entry = message->logit_bias[i];
    array_push(&params->biases, (struct token_bias){(int32_t)entry->key, entry->value});
  }
}

// Packed again, it waits for the intake pool in no more memory than it is counted for.
static void keep_chat(const Lockstep__V1__Chat *chat, struct generate_params *params) {
  array_reserve(&params->chat, lockstep__v1__chat__get_packed_size(chat));
  params->chat.count = lockstep__v1__chat__pack(chat, (uint8_t *)params->chat.items);
  params->read_chat = inference_read_chat;
}

// A chat's own tools may be strict, even with no ToolChoice.
static void keep_constraint(const Lockstep__V1__GenerateRequest *message,
                            struct generate_params *params) {
  Lockstep__V1__ToolChoice choice = LOCKSTEP__V1__TOOL_CHOICE__INIT;
  if (message->tool_choice) choice = *message->tool_choice;
  if (!choice.n_tools && message->prompt_case == LOCKSTEP__V1__GENERATE_REQUEST__PROMPT_CHAT) {
    choice.tools = message->chat->tools;
    choice.n_tools = message->chat->n_tools;
  }
  inference_keep_constraint(message->structured_outputs,
                            message->tool_choice || choice.n_tools ? &choice : NULL, params);
}

static void read_lengths(const Lockstep__V1__GenerateRequest *message,
                         struct generate_params *params) {
  params->choice_count = MAX(message->n, 1);
  params->max_tokens = message->max_tokens;
  params->min_tokens = message->min_tokens;
  params->generates_nothing = message->score_only;
  if (message->prompt_logprobs || message->score_only)
    params->score_from = MAX(message->prompt_logprobs_from, 1);
  params->top_logprobs = message->top_logprobs;
}

enum outcome inference_read_request(const struct service *service,
                                    const Lockstep__V1__GenerateRequest *message,
                                    struct generate_params *params, struct error *error) {
  *params = params_defaults(service);
  read_lengths(message, params);
  bool has_ids = message->prompt_case == LOCKSTEP__V1__GENERATE_REQUEST__PROMPT_TOKENS;
  struct list_counts counts = {.ids = has_ids ? message->tokens->n_ids : 0,
                               .biases = message->sampling ? message->sampling->n_logit_bias : 0,
                               .stops = message->n_stop,
                               .stop_ids = message->n_stop_token_ids};
  enum outcome outcome = params_check_counts(service, params, counts, error);
  if (outcome != OUTCOME_OK) return outcome;

  if (message->prompt_case == LOCKSTEP__V1__GENERATE_REQUEST__PROMPT_TEXT)
    array_append(&params->text, message->text.data, message->text.len);
  if (has_ids) array_append(&params->ids, message->tokens->ids, counts.ids);
  if (message->prompt_case == LOCKSTEP__V1__GENERATE_REQUEST__PROMPT_CHAT)
    keep_chat(message->chat, params);
  array_append(&params->cache_salt, message->cache_salt.data, message->cache_salt.len);
  if (message->sampling) read_sampling(message->sampling, params);
  for (size_t i = 0; i < message->n_stop; i++)
    stop_strings_add(&params->stops, (const char *)message->stop[i].data, message->stop[i].len);
  array_append(&params->stop_ids, message->stop_token_ids, message->n_stop_token_ids);
  params->ignores_eos = message->ignore_eos;
  keep_constraint(message, params);
  return OUTCOME_OK;
}
