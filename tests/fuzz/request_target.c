// An input is a GenerateRequest as it comes off the wire, and is read as our own and as vLLM's. One
// that is accepted must be safe for the engine, which checks nothing again.
#include <math.h>

#include "tests/fuzz/fuzzer.h"
#include "worker/api/grpc/inference.h"
#include "worker/api/vllm/request.h"
#include "worker/base/numbers.h"
#include "worker/base/utf8.h"
#include "worker/rpc/poller.h"
#include "worker/serve/constraining.h"
#include "worker/text/stop_filter.h"

enum { VOCAB_SIZE = 300, MAX_CONTEXT = 64, MAX_REQUESTS = 16 };

// The id of "z" is beyond the model's vocabulary.
static const char TOKENIZER[] =
    "{\"model\": {\"type\": \"BPE\", \"unk_token\": \"?\", \"merges\": [\"a b\"],"
    " \"vocab\": {\"?\": 0, \"a\": 1, \"b\": 2, \"ab\": 3, \"z\": 300}}}";

static const struct model_config CONFIG = {
    .vocab_size = VOCAB_SIZE,
    .max_context = MAX_CONTEXT,
    .generation.eos_ids = {0},
    .generation.eos_count = 1,
    .generation.defaults = {.temperature = 1, .top_p = 1, .repetition_penalty = 1},
};

static const struct tokenizer *shared_tokenizer(void) {
  static const struct tokenizer *tokenizer;
  if (tokenizer) return tokenizer;
  scratch_write("tokenizer.json", (struct input){TOKENIZER, strlen(TOKENIZER)});
  struct error error;
  tokenizer = tokenizer_load(scratch_folder(), &error);
  if (!tokenizer) fatal("%s", error.message);
  return tokenizer;
}

static const struct chat_template *shared_template(void) {
  static const char SOURCE[] = "{{ messages[-1].content }}";
  static const struct chat_template *template;
  if (template) return template;
  scratch_write("chat_template.jinja", (struct input){SOURCE, strlen(SOURCE)});
  return template = chat_template_load(scratch_folder(), NULL, &(struct error){0});
}

static void check_ids(const struct token_ids *ids) {
  for (size_t i = 0; i < ids->count; i++) ASSERT(ids->items[i] >= 0 && ids->items[i] < VOCAB_SIZE);
}

static void check_sampling(const struct sampling *sampling) {
  ASSERT(isfinite(sampling->temperature) && sampling->temperature >= 0);
  ASSERT(isfinite(sampling->repetition_penalty) && sampling->repetition_penalty > 0);
  ASSERT(isfinite(sampling->frequency_penalty) && isfinite(sampling->presence_penalty));
  ASSERT(sampling->top_k >= 0 && sampling->top_k < VOCAB_SIZE);
  ASSERT(sampling->top_p >= 0 && sampling->top_p <= 1);
  ASSERT(sampling->min_p >= 0 && sampling->min_p <= 1);
  ASSERT(sampling->alternative_count >= 0 && sampling->alternative_count <= MAX_ALTERNATIVES);
}

static void check_request(const struct request *request) {
  ASSERT(request->prompt.count > 0 && request->score_from >= 1);
  ASSERT(request->min_tokens >= 0 && request->min_tokens <= request->max_tokens);
  ASSERT(request->prompt.count + (size_t)request->max_tokens <= MAX_CONTEXT);
  ASSERT(request->cache_salt.count <= REQUEST_MAX_SALT_BYTES);
  check_ids(&request->prompt);
  check_ids(&request->stop_ids);
  check_sampling(&request->sampling);
  for (size_t i = 0; i < request->biases.count; i++) {
    struct token_bias entry = request->biases.items[i];
    ASSERT(entry.id >= 0 && entry.id < VOCAB_SIZE && entry.bias < INFINITY);
  }
}

// The first stop string plays the text, and the others are sought in it.
static void check_stops(const struct stop_strings *stops) {
  if (stops->ends.count == 0) return;
  struct stop_strings others = {0};
  size_t size, text_size;
  for (size_t i = 1; i < stops->ends.count; i++) {
    const char *stop = stop_strings_at(stops, i, &size);
    stop_strings_add(&others, stop, size);
  }
  struct stop_automaton *automaton = stop_automaton_create(&others);
  struct stop_filter filter = {.automaton = automaton};
  const char *text = stop_strings_at(stops, 0, &text_size);
  struct bytes released = {0};
  bool matched = stop_filter_push(&filter, text, text_size, &released);
  if (!matched) stop_filter_flush(&filter, &released);
  ASSERT(matched ? released.count < text_size : released.count == text_size);
  ASSERT(utf8_valid_bytes(released.items, released.count) == released.count);
  for (size_t i = 0; i < others.ends.count && released.count > 0; i++) {
    const char *stop = stop_strings_at(&others, i, &size);
    ASSERT(!memmem(released.items, released.count, stop, size));
  }
  array_free(&released);
  stop_automaton_free(automaton);
  stop_strings_free(&others);
}

static void check_params(const struct service *service, struct generate_params *params) {
  struct error error;
  if (params_check(service, params, &error) != OUTCOME_OK ||
      params_tokenize(service, params, &error) != OUTCOME_OK ||
      !constraining_read_packed(service, params, &error)) {
    check_refusal(&error);
    return;
  }
  ASSERT(params->choice_count >= 1 && params->choice_count <= MAX_REQUESTS);
  struct request *request = request_create(NULL, NULL);
  params_fill_request(service, params, params->choice_count - 1, request);
  check_request(request);
  request_release(request);
  check_stops(&params->stops);
}

static void read_own(const struct service *service, const Lockstep__V1__GenerateRequest *message) {
  struct generate_params params;
  struct error error;
  if (inference_read_request(service, message, &params, &error) == OUTCOME_OK)
    check_params(service, &params);
  else
    check_refusal(&error);
  params_free(&params);
}

static void read_vllm(const struct service *service,
                      const Vllm__Grpc__Engine__GenerateRequest *message) {
  struct generate_params params;
  struct vllm_wishes wishes;
  struct error error;
  if (vllm_request_read(service, message, &params, &wishes, &error) == OUTCOME_OK)
    check_params(service, &params);
  else
    check_refusal(&error);
  params_free(&params);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  grpc_slice slice = grpc_slice_from_copied_buffer((const char *)data, size);
  grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(&slice, 1);
  void *own =
      rpc_message_unpack(&lockstep__v1__generate_request__descriptor, buffer, SIZE_MAX, &(bool){0});
  void *vllm = rpc_message_unpack(&vllm__grpc__engine__generate_request__descriptor, buffer,
                                  SIZE_MAX, &(bool){0});
  grpc_byte_buffer_destroy(buffer);
  grpc_slice_unref(slice);

  const struct tokenizer *tokenizers[] = {shared_tokenizer(), NULL};
  for (size_t i = 0; i < COUNT_OF(tokenizers); i++) {
    struct service service = {.config = &CONFIG,
                              .tokenizer = tokenizers[i],
                              .chat_template = shared_template(),
                              .max_context = MAX_CONTEXT,
                              .max_requests = MAX_REQUESTS};
    if (own) read_own(&service, own);
    if (vllm) read_vllm(&service, vllm);
  }
  if (own) rpc_message_free(own);
  if (vllm) rpc_message_free(vllm);
  return 0;
}
