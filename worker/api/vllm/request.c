#include "worker/api/vllm/request.h"

#include "worker/api/grpc/fields.h"

enum { TRUNCATE_TO_FIT = -1 };

static const Vllm__Grpc__Engine__SamplingParams *
parameters_of(const Vllm__Grpc__Engine__GenerateRequest *original) {
  static const Vllm__Grpc__Engine__SamplingParams UNSET = {0};
  return original->sampling_params ? original->sampling_params : &UNSET;
}

bool vllm_request_is_supported(const Vllm__Grpc__Engine__GenerateRequest *original,
                               struct error *error) {
  const Vllm__Grpc__Engine__SamplingParams *parameters = parameters_of(original);
  unsigned constraint = parameters->constraint_case;
  if (constraint == VLLM__GRPC__ENGINE__SAMPLING_PARAMS__CONSTRAINT_JSON_OBJECT
          ? parameters->json_object
          : constraint != 0)
    return error_input(
        error, "%s: Lockstep cannot constrain its output to a format or a forced tool call",
        protobuf_c_message_descriptor_get_field(parameters->base.descriptor, constraint)->name);
  if (original->mm_inputs || original->n_extra_mm_inputs || original->media_refs)
    return error_input(error, "mm_inputs and media_refs: Lockstep takes no images, audio or video");
  if (original->kv_transfer_params || original->kv_transfer_params_json.len)
    return error_input(error, "kv_transfer_params: Lockstep does not move KV between workers");
  return true;
}

static bool read_alternatives(const char *field, bool is_set, int32_t count, int *alternatives,
                              struct error *error) {
  *alternatives = is_set ? count : VLLM_NO_LOGPROBS;
  return !is_set || (count >= 0 && count <= MAX_ALTERNATIVES) ||
         error_input(error, "%s: %d is not between 0 and %d", field, count, MAX_ALTERNATIVES);
}

static bool read_prompt(const struct service *service,
                        const Vllm__Grpc__Engine__GenerateRequest *original, struct token_ids *ids,
                        struct error *error) {
  if (original->input_case == VLLM__GRPC__ENGINE__GENERATE_REQUEST__INPUT_TOKENIZED &&
      !fields_read_ids(service, "input_ids", original->tokenized->input_ids,
                       original->tokenized->n_input_ids, ids, error))
    return false;
  if (original->input_case == VLLM__GRPC__ENGINE__GENERATE_REQUEST__INPUT_TEXT &&
      original->text.len && !fields_read_text(service, original->text, true, ids, error))
    return false;
  return ids->count > 0 || error_input(error, "input: it is empty; set text or tokenized");
}

static bool truncate_prompt(const struct service *service,
                            const Vllm__Grpc__Engine__SamplingParams *parameters,
                            struct vllm_request *request, struct error *error) {
  int64_t kept = (int64_t)request->ids.count;
  if (parameters->truncate_prompt_tokens_choice_case) {
    int64_t limit = parameters->truncate_prompt_tokens;
    int64_t output = parameters->max_tokens_choice_case ? parameters->max_tokens : 1;
    if (limit == TRUNCATE_TO_FIT) limit = MAX(service->max_context - output, 1);
    if (limit < 1)
      return error_input(error, "truncate_prompt_tokens: %d is neither -1 nor positive",
                         parameters->truncate_prompt_tokens);
    kept = MIN(kept, limit);
  }
  lockstep__v1__token_ids__init(&request->prompt);
  request->prompt.n_ids = (size_t)kept;
  request->prompt.ids = (uint32_t *)request->ids.items + request->ids.count - kept;
  return true;
}

static bool restate_biases(const Vllm__Grpc__Engine__SamplingParams *parameters,
                           struct vllm_request *request, struct error *error) {
  size_t count = request->sampling.n_logit_bias = parameters->n_logit_bias;
  request->biases = NEW(Lockstep__V1__Sampling__LogitBiasEntry, count);
  request->sampling.logit_bias = NEW(Lockstep__V1__Sampling__LogitBiasEntry *, count);
  for (size_t i = 0; i < count; i++) {
    int32_t id = parameters->logit_bias[i]->key;
    if (id < 0) return error_input(error, "logit_bias: token id %d is negative", id);
    request->biases[i] = (Lockstep__V1__Sampling__LogitBiasEntry){
        .key = (uint32_t)id, .value = parameters->logit_bias[i]->value};
    request->sampling.logit_bias[i] = &request->biases[i];
  }
  return true;
}

// Every field is set, since the gateway has already applied the checkpoint's defaults.
static Lockstep__V1__Sampling restate_sampling(const Vllm__Grpc__Engine__SamplingParams *from) {
  return (Lockstep__V1__Sampling){
      .temperature_choice_case = LOCKSTEP__V1__SAMPLING__TEMPERATURE_CHOICE_TEMPERATURE,
      .temperature = from->temperature_choice_case ? from->temperature : 1,
      .top_k_choice_case = LOCKSTEP__V1__SAMPLING__TOP_K_CHOICE_TOP_K,
      .top_k = from->top_k,
      .top_p_choice_case = LOCKSTEP__V1__SAMPLING__TOP_P_CHOICE_TOP_P,
      .top_p = from->top_p == 0 ? 1 : from->top_p,
      .min_p_choice_case = LOCKSTEP__V1__SAMPLING__MIN_P_CHOICE_MIN_P,
      .min_p = from->min_p,
      .seed_choice_case = from->seed_choice_case ? LOCKSTEP__V1__SAMPLING__SEED_CHOICE_SEED
                                                 : LOCKSTEP__V1__SAMPLING__SEED_CHOICE__NOT_SET,
      .seed = (uint64_t)from->seed,
      .repetition_penalty_choice_case =
          LOCKSTEP__V1__SAMPLING__REPETITION_PENALTY_CHOICE_REPETITION_PENALTY,
      .repetition_penalty = from->repetition_penalty == 0 ? 1 : from->repetition_penalty,
      .frequency_penalty = from->frequency_penalty,
      .presence_penalty = from->presence_penalty};
}

static Lockstep__V1__GenerateRequest restate(const Vllm__Grpc__Engine__SamplingParams *from,
                                             struct vllm_request *request) {
  struct vllm_wishes wishes = request->wishes;
  bool scores = wishes.prompt_alternatives != VLLM_NO_LOGPROBS;
  uint32_t max_tokens = from->max_tokens_choice_case ? from->max_tokens : 0;
  return (Lockstep__V1__GenerateRequest){
      .prompt_case = LOCKSTEP__V1__GENERATE_REQUEST__PROMPT_TOKENS,
      .tokens = &request->prompt,
      .max_tokens = max_tokens,
      .min_tokens = from->min_tokens,
      .sampling = &request->sampling,
      .n_stop = from->n_stop,
      .stop = from->stop,
      .n_stop_token_ids = from->n_stop_token_ids,
      .stop_token_ids = from->stop_token_ids,
      .ignore_eos = from->ignore_eos,
      .top_logprobs = (uint32_t)MAX(MAX(wishes.output_alternatives, wishes.prompt_alternatives), 0),
      .prompt_logprobs = scores,
      .score_only = from->max_tokens_choice_case && max_tokens == 0,
      .prompt_logprobs_from = scores ? 1 : (uint32_t)request->prompt.n_ids};
}

bool vllm_request_read(const struct service *service,
                       const Vllm__Grpc__Engine__GenerateRequest *original,
                       struct vllm_request *request, struct error *error) {
  const Vllm__Grpc__Engine__SamplingParams *parameters = parameters_of(original);
  if (original->data_parallel_rank != 0)
    return error_input(error, "data_parallel_rank: %d is not 0, the only one of a group",
                       original->data_parallel_rank);
  if (parameters->n > VLLM_MAX_CHOICES)
    return error_input(error, "n: %u is over the limit of %d", parameters->n, VLLM_MAX_CHOICES);
  request->choice_count = MAX(parameters->n, 1);
  if (parameters->n_stop) // Replies hold no text, so nothing else needs it.
    request->text_kind = parameters->skip_special_tokens ? TEXT_PLAIN : TEXT_WITH_SPECIAL_TOKENS;
  request->sampling = restate_sampling(parameters);
  struct vllm_wishes *wishes = &request->wishes;
  wishes->streams = original->stream;
  if (!read_alternatives("logprobs", parameters->logprobs_choice_case, parameters->logprobs,
                         &wishes->output_alternatives, error) ||
      !read_alternatives("prompt_logprobs", parameters->prompt_logprobs_choice_case,
                         parameters->prompt_logprobs, &wishes->prompt_alternatives, error) ||
      !restate_biases(parameters, request, error) ||
      !read_prompt(service, original, &request->ids, error) ||
      !truncate_prompt(service, parameters, request, error))
    return false;
  request->message = restate(parameters, request);
  return true;
}

void vllm_request_free(struct vllm_request *request) {
  array_free(&request->ids);
  free(request->biases);
  free(request->sampling.logit_bias);
}
