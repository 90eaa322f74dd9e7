#include "worker/api/grpc/inference.h"

#include "worker/api/grpc/port.h"
#include "worker/base/version.h"
#include "worker/engine/engine.h"

static void on_get_status(void *context, struct rpc_call *call, void *message) {
  const struct service *service = context;
  struct engine_load load = engine_load(service->engine);
  struct engine_weights weights = engine_weights(service->engine);
  Lockstep__V1__Rank *ranks = NEW(Lockstep__V1__Rank, service->rank_count);
  Lockstep__V1__Status status = LOCKSTEP__V1__STATUS__INIT;
  status.model = rpc_text(service->model_name);
  status.version = rpc_text(LOCKSTEP_VERSION);
  status.max_context = (uint32_t)service->max_context;
  status.vocab_size = (uint32_t)service->config->vocab_size;
  status.running_requests = (uint32_t)load.running_requests;
  status.waiting_requests = (uint32_t)load.waiting_requests;
  status.open_calls = (uint32_t)roster_open_count(service->roster);
  status.kv_tokens_total = load.kv_tokens_total;
  status.kv_tokens_used = load.kv_tokens_used;
  status.preemptions = load.preemptions;
  status.drafted_tokens = load.drafts.drafted_tokens;
  status.accepted_tokens = load.drafts.accepted_tokens;
  status.checkpoint = rpc_text(weights.checkpoint);
  status.reloads = weights.reloads;
  status.ranks = NEW(Lockstep__V1__Rank *, service->rank_count);
  for (int i = 0; i < service->rank_count; i++) {
    Lockstep__V1__Rank *rank = status.ranks[status.n_ranks++] = &ranks[i];
    lockstep__v1__rank__init(rank);
    rank->rank = (uint32_t)i;
    rank->host = rpc_text(service->ranks[i].host);
    rank->pid = (uint32_t)service->ranks[i].pid;
    rank->device = rpc_text(service->ranks[i].device);
    rank->weight_bytes = service->ranks[i].weight_bytes;
    rank->steps = load.steps;
    rank->graph_replays = engine_rank_work(service->engine, i).graph_replays;
  }
  rpc_call_answer(call, &status);
  free(status.ranks);
  free(ranks);
  rpc_message_free(message);
}

static const struct rpc_method METHODS[] = {
    {.path = INFERENCE_PATH("Generate"),
     .incoming = &lockstep__v1__generate_request__descriptor,
     .on_message = inference_on_generate},
    {.path = INFERENCE_PATH("Tokenize"),
     .incoming = &lockstep__v1__tokenize_request__descriptor,
     .on_message = inference_on_tokenize},
    {.path = INFERENCE_PATH("Detokenize"),
     .incoming = &lockstep__v1__token_ids__descriptor,
     .on_message = inference_on_detokenize},
    {.path = INFERENCE_PATH("GetStatus"),
     .incoming = &lockstep__v1__get_status_request__descriptor,
     .on_message = on_get_status},
};

void inference_start(struct service *service, struct rpc_server *server) {
  rpc_server_start(server, METHODS, COUNT_OF(METHODS), service);
}
