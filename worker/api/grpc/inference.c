#include "worker/api/grpc/inference.h"

#include "worker/api/grpc/fields.h"
#include "worker/base/version.h"
#include "worker/text/detokenizer.h"

static void on_tokenize(void *context, struct rpc_call *call, void *message) {
  const Lockstep__V1__TokenizeRequest *request = message;
  struct token_ids ids = {0};
  struct error error;
  if (fields_read_text(context, request->text, request->add_special_tokens, &ids, &error)) {
    Lockstep__V1__TokenIds reply = LOCKSTEP__V1__TOKEN_IDS__INIT;
    reply.ids = (uint32_t *)ids.items;
    reply.n_ids = ids.count;
    rpc_call_answer(call, &reply);
  } else {
    rpc_call_finish(call, RPC_INVALID_ARGUMENT, "%s", error.message);
  }
  array_free(&ids);
  rpc_message_free(message);
}

static void on_detokenize(void *context, struct rpc_call *call, void *message) {
  const struct service *service = context;
  const Lockstep__V1__TokenIds *request = message;
  struct token_ids ids = {0};
  struct error error;
  if (fields_need_tokenizer(service, "ids", &error) &&
      fields_read_ids(service, "ids", request->ids, request->n_ids, &ids, &error)) {
    struct bytes text = {0};
    struct detokenizer *detokenizer = detokenizer_create(service->tokenizer, NULL, 0, true);
    for (size_t i = 0; i < ids.count; i++) detokenizer_push(detokenizer, ids.items[i], &text);
    detokenizer_flush(detokenizer, &text);
    Lockstep__V1__DetokenizeResponse reply = LOCKSTEP__V1__DETOKENIZE_RESPONSE__INIT;
    reply.text = rpc_bytes(text.items, text.count);
    rpc_call_answer(call, &reply);
    detokenizer_free(detokenizer);
    array_free(&text);
  } else {
    rpc_call_finish(call, RPC_INVALID_ARGUMENT, "%s", error.message);
  }
  array_free(&ids);
  rpc_message_free(message);
}

static void on_get_status(void *context, struct rpc_call *call, void *message) {
  const struct service *service = context;
  struct engine_load load = engine_load(service->engine);
  Lockstep__V1__Rank *ranks = NEW(Lockstep__V1__Rank, service->rank_count);
  Lockstep__V1__Status status = LOCKSTEP__V1__STATUS__INIT;
  status.model = rpc_text(service->model_name);
  status.version = rpc_text(LOCKSTEP_VERSION);
  status.max_context = (uint32_t)service->max_context;
  status.vocab_size = (uint32_t)service->config->vocab_size;
  status.running_requests = (uint32_t)load.running_requests;
  status.waiting_requests = (uint32_t)load.waiting_requests;
  status.kv_tokens_total = load.kv_tokens_total;
  status.kv_tokens_used = load.kv_tokens_used;
  status.preemptions = load.preemptions;
  status.ranks = NEW(Lockstep__V1__Rank *, service->rank_count);
  for (int i = 0; i < service->rank_count; i++) {
    Lockstep__V1__Rank *rank = status.ranks[status.n_ranks++] = &ranks[i];
    lockstep__v1__rank__init(rank);
    rank->rank = (uint32_t)i;
    rank->host = rpc_text(service->ranks[i].member.host);
    rank->pid = (uint32_t)service->ranks[i].member.pid;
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
     .on_message = on_tokenize},
    {.path = INFERENCE_PATH("Detokenize"),
     .incoming = &lockstep__v1__token_ids__descriptor,
     .on_message = on_detokenize},
    {.path = INFERENCE_PATH("GetStatus"),
     .incoming = &lockstep__v1__get_status_request__descriptor,
     .on_message = on_get_status},
};

void inference_start(struct service *service, struct rpc_server *server) {
  rpc_server_start(server, METHODS, COUNT_OF(METHODS), service);
}
