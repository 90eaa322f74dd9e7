#include "worker/api/vllm/request.h"

#include "worker/api/grpc/inference.h"
#include "worker/base/numbers.h"

#define CONSTRAINT(NAME) VLLM__GRPC__ENGINE__SAMPLING_PARAMS__CONSTRAINT_##NAME
#define KIND(NAME) LOCKSTEP__V1__STRUCTURED_OUTPUTS__KIND_##NAME

enum { NO_SEED = -1 };

static const Vllm__Grpc__Engine__SamplingParams *
parameters_of(const Vllm__Grpc__Engine__GenerateRequest *message) {
  static const Vllm__Grpc__Engine__SamplingParams UNSET = {0};
  return message->sampling_params ? message->sampling_params : &UNSET;
}

static bool check_supported(const Vllm__Grpc__Engine__GenerateRequest *message,
                            struct error *error) {
  const Vllm__Grpc__Engine__SamplingParams *parameters = parameters_of(message);
  unsigned constraint = parameters->constraint_case;
  if (constraint == CONSTRAINT(GRAMMAR) || constraint == CONSTRAINT(STRUCTURAL_TAG))
    return error_input(
        error, "%s: Lockstep takes only json_schema, json_object, regex or choice",
        protobuf_c_message_descriptor_get_field(parameters->base.descriptor, constraint)->name);
  if (message->mm_inputs || message->n_extra_mm_inputs || message->media_refs)
    return error_input(error, "mm_inputs and media_refs: Lockstep takes no images, audio or video");
  if (message->kv_transfer_params || message->kv_transfer_params_json.len)
    return error_input(error, "kv_transfer_params: Lockstep does not move KV between workers");
  return true;
}

static bool read_alternatives(const char *field, bool is_set, int32_t count, int *alternatives,
                              struct error *error) {
  *alternatives = is_set ? count : VLLM_NO_LOGPROBS;
  return !is_set || (count >= 0 && count <= MAX_ALTERNATIVES) ||
         error_input(error, "%s: %d is not between 0 and %d", field, count, MAX_ALTERNATIVES);
}

static bool read_logprobs(const Vllm__Grpc__Engine__SamplingParams *from,
                          struct generate_params *params, struct vllm_wishes *wishes,
                          struct error *error) {
  if (!read_alternatives("logprobs", from->logprobs_choice_case, from->logprobs,
                         &wishes->output_alternatives, error) ||
      !read_alternatives("prompt_logprobs", from->prompt_logprobs_choice_case,
                         from->prompt_logprobs, &wishes->prompt_alternatives, error))
    return false;
  params->top_logprobs =
      (uint32_t)MAX(MAX(wishes->output_alternatives, wishes->prompt_alternatives), 0);
  params->score_from = wishes->prompt_alternatives == VLLM_NO_LOGPROBS ? 0 : 1;
  return true;
}

static size_t kept_id_count(const struct service *service,
                            const Vllm__Grpc__Engine__GenerateRequest *message,
                            const struct generate_params *params) {
  if (message->input_case != VLLM__GRPC__ENGINE__GENERATE_REQUEST__INPUT_TOKENIZED) return 0;
  return params_kept_count(service, params, message->tokenized->n_input_ids);
}

static bool read_prompt(const struct service *service,
                        const Vllm__Grpc__Engine__GenerateRequest *message,
                        struct generate_params *params, struct error *error) {
  params->ids_field = "input_ids";
  size_t kept = kept_id_count(service, message, params);
  if (kept)
    array_append(&params->ids,
                 message->tokenized->input_ids + message->tokenized->n_input_ids - kept, kept);
  if (message->input_case == VLLM__GRPC__ENGINE__GENERATE_REQUEST__INPUT_TEXT)
    array_append(&params->text, message->text.data, message->text.len);
  return params->ids.count || params->text.count ||
         error_input(error, "input: it is empty; set text or tokenized");
}

static bool read_lengths(const Vllm__Grpc__Engine__SamplingParams *from,
                         struct generate_params *params, struct error *error) {
  params->max_tokens = from->max_tokens_choice_case ? from->max_tokens : 0;
  params->generates_nothing = from->max_tokens_choice_case && from->max_tokens == 0;
  params->min_tokens = from->min_tokens;
  if (!from->truncate_prompt_tokens_choice_case) return true;
  int32_t kept = params->kept_tokens = from->truncate_prompt_tokens;
  return kept > 0 || kept == KEEP_WHAT_FITS ||
         error_input(error, "truncate_prompt_tokens: %d is neither -1 nor positive", kept);
}

// No field is left to the checkpoint, since the gateway has already applied its defaults.
static bool read_sampling(const Vllm__Grpc__Engine__SamplingParams *from,
                          struct generate_params *params, struct error *error) {
  params->sampling = (struct sampling){
      .repetition_penalty = from->repetition_penalty == 0 ? 1 : from->repetition_penalty,
      .frequency_penalty = from->frequency_penalty,
      .presence_penalty = from->presence_penalty,
      .temperature = from->temperature_choice_case ? from->temperature : 1,
      .top_k = (int32_t)MIN(from->top_k, INT32_MAX),
      .top_p = from->top_p == 0 ? 1 : from->top_p,
      .min_p = from->min_p,
      .seed = params->sampling.seed};
  if (from->seed_choice_case && from->seed != NO_SEED) params->sampling.seed = (uint64_t)from->seed;
  for (size_t i = 0; i < from->n_logit_bias; i++) {
    struct token_bias entry = {from->logit_bias[i]->key, from->logit_bias[i]->value};
    if (entry.id < 0) return error_input(error, "logit_bias: token id %d is negative", entry.id);
    array_push(&params->biases, entry);
  }
  return true;
}

static void read_stops(const struct service *service,
                       const Vllm__Grpc__Engine__SamplingParams *from,
                       struct generate_params *params) {
  for (size_t i = 0; i < from->n_stop; i++)
    stop_strings_add(&params->stops, (const char *)from->stop[i].data, from->stop[i].len);
  array_append(&params->stop_ids, from->stop_token_ids, from->n_stop_token_ids);
  params->ignores_eos = from->ignore_eos;
  params->text_kind = from->skip_special_tokens ? TEXT_PLAIN : TEXT_WITH_SPECIAL_TOKENS;
  params->stops_see_special_tokens = false;
  // Replies hold no text.
  if (!from->n_stop && !service->config->generation.stop_count) params->text_kind = TEXT_NONE;
}

static void read_constraint(const Vllm__Grpc__Engine__SamplingParams *from,
                            struct generate_params *params) {
  Lockstep__V1__Texts texts = LOCKSTEP__V1__TEXTS__INIT;
  Lockstep__V1__StructuredOutputs own;
  lockstep__v1__structured_outputs__init(&own);
  if (from->constraint_case == CONSTRAINT(JSON_SCHEMA)) {
    own.kind_case = KIND(JSON);
    own.json = from->json_schema;
  } else if (from->constraint_case == CONSTRAINT(JSON_OBJECT)) {
    own.kind_case = KIND(JSON_OBJECT);
    own.json_object = from->json_object;
  } else if (from->constraint_case == CONSTRAINT(REGEX)) {
    own.kind_case = KIND(REGEX);
    own.regex = from->regex;
  } else if (from->constraint_case == CONSTRAINT(CHOICE)) {
    texts.texts = from->choice->choices;
    texts.n_texts = from->choice->n_choices;
    own.kind_case = KIND(CHOICE);
    own.choice = &texts;
  }
  if (own.kind_case) inference_keep_constraint(&own, NULL, params);
}

static bool check_rank(int32_t rank, struct error *error) {
  return rank == 0 ||
         error_input(error, "data_parallel_rank: %d is not 0, the only one of a group", rank);
}

enum outcome vllm_request_read(const struct service *service,
                               const Vllm__Grpc__Engine__GenerateRequest *message,
                               struct generate_params *params, struct vllm_wishes *wishes,
                               struct error *error) {
  const Vllm__Grpc__Engine__SamplingParams *from = parameters_of(message);
  *params = params_defaults(service);
  array_append(&params->id, message->request_id.data, message->request_id.len);
  params->choice_count = MAX(from->n, 1);
  wishes->streams = message->stream;
  if (!check_supported(message, error)) return OUTCOME_UNSUPPORTED;
  if (!check_rank(message->data_parallel_rank, error) ||
      !read_logprobs(from, params, wishes, error) || !read_lengths(from, params, error))
    return OUTCOME_INVALID;
  struct list_counts counts = {.ids = kept_id_count(service, message, params),
                               .biases = from->n_logit_bias,
                               .stops = from->n_stop,
                               .stop_ids = from->n_stop_token_ids};
  enum outcome outcome = params_check_counts(service, params, counts, error);
  if (outcome != OUTCOME_OK) return outcome;
  read_stops(service, from, params);
  read_constraint(from, params);
  bool is_valid =
      read_sampling(from, params, error) && read_prompt(service, message, params, error);
  return is_valid ? OUTCOME_OK : OUTCOME_INVALID;
}
