// Generate, and Abort, which finds its calls by their ids.
#include "worker/api/grpc/generation.h"
#include "worker/api/vllm/reply.h"
#include "worker/api/vllm/vllm.h"

enum { VLLM_MAX_ABORT_IDS = 4096 };

struct vllm_call {
  struct vllm *vllm;
  struct bytes id;
  struct vllm_wishes wishes;
  struct vllm_choice *choices;
  size_t choice_count;

  // Guarded by the service's calls_lock.
  LIST_ENTRY(vllm_call) in_calls;
  struct generation *generation; // NULL until all its choices have been added.
  bool is_aborted;
};

static void send_part(void *context, struct rpc_call *call, size_t choice,
                      const struct part *part) {
  struct vllm_call *own = context;
  vllm_reply_send(call, own->wishes, choice, &own->choices[choice], part);
}

static void close_call(void *context) {
  struct vllm_call *own = context;
  pthread_mutex_lock(&own->vllm->calls_lock);
  LIST_REMOVE(own, in_calls);
  pthread_mutex_unlock(&own->vllm->calls_lock);
  for (size_t i = 0; i < own->choice_count; i++) vllm_choice_free(&own->choices[i]);
  free(own->choices);
  array_free(&own->id);
  free(own);
}

static void open_call(struct vllm *vllm, struct rpc_call *call, ProtobufCBinaryData id,
                      struct vllm_request *request) {
  static const struct generation_format FORMAT = {.send = send_part, .close = close_call};
  struct vllm_call *own = NEW(struct vllm_call, 1);
  *own = (struct vllm_call){.vllm = vllm,
                            .wishes = request->wishes,
                            .choices = NEW(struct vllm_choice, request->choice_count),
                            .choice_count = request->choice_count};
  array_append(&own->id, id.data, id.len);
  pthread_mutex_lock(&vllm->calls_lock);
  LIST_INSERT_HEAD(&vllm->calls, own, in_calls);
  pthread_mutex_unlock(&vllm->calls_lock);

  struct generation *generation = generation_open(vllm->service, call, &FORMAT, own);
  // With one seed, all choices would be the same.
  for (size_t i = 0; i < request->choice_count; i++, request->sampling.seed++)
    if (!generation_add(generation, &request->message, request->text_kind)) break;

  pthread_mutex_lock(&vllm->calls_lock);
  own->generation = generation;
  if (own->is_aborted) generation_abort(generation);
  pthread_mutex_unlock(&vllm->calls_lock);
}

void vllm_on_generate(void *context, struct rpc_call *call, void *message) {
  struct vllm *vllm = context;
  const Vllm__Grpc__Engine__GenerateRequest *original = message;
  struct vllm_request request = {0};
  struct error error;
  bool is_supported = vllm_request_is_supported(original, &error);
  if (is_supported && vllm_request_read(vllm->service, original, &request, &error)) {
    open_call(vllm, call, original->request_id, &request);
  } else {
    vllm->service->outcomes[OUTCOME_INVALID]++;
    rpc_call_finish(call, is_supported ? RPC_INVALID_ARGUMENT : RPC_UNIMPLEMENTED, "%s",
                    error.message);
  }
  vllm_request_free(&request);
  rpc_message_free(message);
}

static void abort_calls(struct vllm *vllm, ProtobufCBinaryData id) {
  pthread_mutex_lock(&vllm->calls_lock);
  for (struct vllm_call *own = LIST_FIRST(&vllm->calls); own; own = LIST_NEXT(own, in_calls)) {
    if (own->id.count != id.len || memcmp(own->id.items, id.data, id.len) != 0) continue;
    own->is_aborted = true;
    if (own->generation) generation_abort(own->generation);
  }
  pthread_mutex_unlock(&vllm->calls_lock);
}

void vllm_on_abort(void *context, struct rpc_call *call, void *message) {
  static const Vllm__Grpc__Engine__AbortResponse DONE = VLLM__GRPC__ENGINE__ABORT_RESPONSE__INIT;
  const Vllm__Grpc__Engine__AbortRequest *request = message;
  if (request->n_request_ids > VLLM_MAX_ABORT_IDS) {
    rpc_call_finish(call, RPC_INVALID_ARGUMENT, "request_ids: %zu is over the limit of %d",
                    request->n_request_ids, VLLM_MAX_ABORT_IDS);
  } else {
    for (size_t i = 0; i < request->n_request_ids; i++)
      if (request->request_ids[i].len) abort_calls(context, request->request_ids[i]);
    rpc_call_answer(call, &DONE);
  }
  rpc_message_free(message);
}
