// The service's table, and the methods that describe the group.
#include "worker/api/vllm/vllm.h"

#include "proto/vllm_engine.pb-c.h"
#include "worker/api/grpc/port.h"
#include "worker/base/clock.h"
#include "worker/base/json_file.h"
#include "worker/base/utf8.h"
#include "worker/base/version.h"
#include "worker/engine/engine.h"

#define VLLM_PATH(method) "/" VLLM_SERVICE "/" method

enum { MAX_CONFIG_BYTES = 16 << 20, FLOAT_DIGITS = 7 };

static void on_health_check(void *context, struct rpc_call *call, void *message) {
  const struct vllm *vllm = context;
  Vllm__Grpc__Engine__HealthCheckResponse reply = VLLM__GRPC__ENGINE__HEALTH_CHECK_RESPONSE__INIT;
  reply.healthy = !roster_is_draining(vllm->service->roster);
  reply.message = rpc_text(reply.healthy ? "serving" : "draining");
  rpc_call_answer(call, &reply);
  rpc_message_free(message);
}

static char *defaults_as_json(const struct generation_defaults *defaults) {
  json_t *object =
      json_pack("{sf si sf sf sf}", "temperature", (double)defaults->temperature, "top_k",
                defaults->top_k, "top_p", (double)defaults->top_p, "min_p", (double)defaults->min_p,
                "repetition_penalty", (double)defaults->repetition_penalty);
  char *text = json_dumps(object, JSON_REAL_PRECISION(FLOAT_DIGITS));
  json_decref(object);
  return text;
}

static ProtobufCBinaryData text_of(const json_t *value) {
  return rpc_bytes(json_string_value(value), json_string_length(value));
}

// Gateways take 0 for an id that the model does not name.
static int32_t id_of(const json_t *value) {
  double id = json_number_value(value);
  return id >= 0 && id <= INT32_MAX ? (int32_t)id : 0;
}

static void on_get_model_info(void *context, struct rpc_call *call, void *message) {
  const struct vllm *vllm = context;
  const struct service *service = vllm->service;
  const struct model_config *config = service->config;
  Vllm__Grpc__Engine__GetModelInfoResponse reply =
      VLLM__GRPC__ENGINE__GET_MODEL_INFO_RESPONSE__INIT;
  char *folder = utf8_repair(string_format("%s", vllm->folder));
  reply.model_path = reply.tokenizer_path = rpc_text(folder);
  reply.served_model_name = rpc_text(service->model_name);
  reply.is_generation = true;
  reply.max_context_length = (uint32_t)service->max_context;
  reply.max_req_input_len = service->max_context - 1;
  reply.vocab_size = (uint32_t)config->vocab_size;
  reply.eos_token_ids = (int32_t *)config->generation.eos_ids;
  reply.n_eos_token_ids = (size_t)config->generation.eos_count;
  char *defaults = defaults_as_json(&config->generation.defaults);
  reply.default_sampling_params_json = rpc_text(defaults);

  reply.model_type = text_of(json_object_get(vllm->config, "model_type"));
  ProtobufCBinaryData architecture =
      text_of(json_array_get(json_object_get(vllm->config, "architectures"), 0));
  reply.architectures = &architecture;
  reply.n_architectures = architecture.len > 0;
  reply.bos_token_id = id_of(json_object_get(vllm->config, "bos_token_id"));
  reply.pad_token_id = id_of(json_object_get(vllm->config, "pad_token_id"));
  rpc_call_answer(call, &reply);
  free(defaults);
  free(folder);
  rpc_message_free(message);
}

static void on_get_server_info(void *context, struct rpc_call *call, void *message) {
  const struct vllm *vllm = context;
  struct engine_load load = engine_load(vllm->service->engine);
  Vllm__Grpc__Engine__GetServerInfoResponse reply =
      VLLM__GRPC__ENGINE__GET_SERVER_INFO_RESPONSE__INIT;
  reply.active_requests = (uint32_t)(load.running_requests + load.waiting_requests);
  reply.uptime_seconds = clock_now_s() - vllm->started_s;
  reply.server_type = rpc_text("lockstep");
  reply.data_parallel_size = 1;
  reply.block_size = PAGE_TOKENS;
  reply.max_num_seqs = load.max_running_requests;
  rpc_call_answer(call, &reply);
  rpc_message_free(message);
}

static void on_get_loads(void *context, struct rpc_call *call, void *message) {
  const struct vllm *vllm = context;
  struct engine_load load = engine_load(vllm->service->engine);
  Vllm__Grpc__Engine__SchedulerLoad own = VLLM__GRPC__ENGINE__SCHEDULER_LOAD__INIT, *loads = &own;
  own.num_running_reqs = load.running_requests;
  own.num_waiting_reqs = load.waiting_requests;
  own.num_total_reqs = load.running_requests + load.waiting_requests;
  own.max_running_requests = load.max_running_requests;
  own.num_used_tokens = (int32_t)load.kv_tokens_used;
  own.max_total_num_tokens = (int32_t)load.kv_tokens_total;
  own.token_usage = own.utilization = (double)load.kv_tokens_used / (double)load.kv_tokens_total;

  char now[CLOCK_DATE_BYTES];
  clock_write_date(now);
  Vllm__Grpc__Engine__GetLoadsResponse reply = VLLM__GRPC__ENGINE__GET_LOADS_RESPONSE__INIT;
  reply.timestamp = rpc_text(now);
  reply.version = rpc_text(LOCKSTEP_VERSION);
  reply.dp_rank_count = 1;
  reply.loads = &loads;
  reply.n_loads = 1;
  rpc_call_answer(call, &reply);
  rpc_message_free(message);
}

static void on_get_tokenizer(void *context, struct rpc_call *call, void *message) {
  struct vllm *vllm = context;
  struct error error;
  pthread_mutex_lock(&vllm->bundle_lock);
  if (!vllm->bundle) vllm->bundle = tokenizer_bundle_create(vllm->folder, &error);
  const struct tokenizer_bundle *bundle = vllm->bundle;
  pthread_mutex_unlock(&vllm->bundle_lock);
  if (bundle)
    tokenizer_bundle_send(bundle, call);
  else
    rpc_call_finish(call, RPC_FAILED_PRECONDITION, "cannot pack the tokenizer: %s", error.message);
  rpc_message_free(message);
}

static void on_embed(void *context, struct rpc_call *call, void *message) {
  (void)context;
  rpc_call_finish(call, RPC_UNIMPLEMENTED, "Lockstep generates text, and makes no embeddings");
  rpc_message_free(message);
}

#define METHOD(name, request, handler)                                                             \
  {                                                                                                \
    .path = VLLM_PATH(name), .incoming = &vllm__grpc__engine__##request##__descriptor,             \
    .on_message = (handler)                                                                        \
  }

static const struct rpc_method METHODS[] = {
    METHOD("Generate", generate_request, vllm_on_generate),
    METHOD("Abort", abort_request, vllm_on_abort),
    METHOD("HealthCheck", health_check_request, on_health_check),
    METHOD("GetModelInfo", get_model_info_request, on_get_model_info),
    METHOD("GetServerInfo", get_server_info_request, on_get_server_info),
    METHOD("GetLoads", get_loads_request, on_get_loads),
    METHOD("GetTokenizer", get_tokenizer_request, on_get_tokenizer),
    METHOD("Embed", unsupported, on_embed),
};

static void free_vllm(void *context) {
  struct vllm *vllm = context;
  tokenizer_bundle_free(vllm->bundle);
  json_decref(vllm->config);
  free(vllm->folder);
  free(vllm);
}

void vllm_add(struct service *service, const char *base, bool may_go, struct rpc_server *server) {
  // A gateway has another working folder, and might take a relative path for a hub name.
  char *folder = realpath(service->folder, NULL);
  struct error ignored;
  struct vllm *vllm = NEW(struct vllm, 1);
  *vllm = (struct vllm){.service = service,
                        .folder = folder ? folder : string_format("%s", service->folder),
                        .config = json_file_read(base, "config.json", MAX_CONFIG_BYTES, &ignored),
                        .started_s = clock_now_s(),
                        .bundle_lock = PTHREAD_MUTEX_INITIALIZER};
  if (may_go) vllm->bundle = tokenizer_bundle_create(vllm->folder, &ignored);
  rpc_server_add(server, (struct rpc_service){.methods = METHODS,
                                              .method_count = COUNT_OF(METHODS),
                                              .context = vllm,
                                              .free_context = free_vllm});
}
