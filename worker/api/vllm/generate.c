// Generate, and Abort, which finds its calls by their ids.
#include "worker/api/grpc/stream.h"
#include "worker/api/vllm/reply.h"
#include "worker/api/vllm/vllm.h"

enum { VLLM_MAX_ABORT_IDS = 4096 };

struct vllm_call {
  struct vllm_wishes wishes;
  struct ARRAY_OF(struct vllm_choice) choices; // Up to the last that has had a part.
};

static void send_part(void *context, struct rpc_call *call, const struct part *part) {
  struct vllm_call *own = context;
  while (own->choices.count <= part->choice) array_push(&own->choices, (struct vllm_choice){0});
  vllm_reply_send(call, own->wishes, &own->choices.items[part->choice], part);
}

static void free_call(void *context) {
  struct vllm_call *own = context;
  for (size_t i = 0; i < own->choices.count; i++) vllm_choice_free(&own->choices.items[i]);
  array_free(&own->choices);
  free(own);
}

void vllm_on_generate(void *context, struct rpc_call *call, void *message) {
  const struct vllm *vllm = context;
  struct generate_params params;
  struct vllm_wishes wishes;
  struct error error;
  enum outcome outcome = vllm_request_read(vllm->service, message, &params, &wishes, &error);
  rpc_message_free(message);
  if (outcome != OUTCOME_OK) {
    stream_refuse(vllm->service, call, &params, outcome, error.message);
    return;
  }
  struct vllm_call *own = NEW(struct vllm_call, 1);
  own->wishes = wishes;
  stream_open(vllm->service, call, &params, (struct stream_format){send_part, free_call, own});
}

void vllm_on_abort(void *context, struct rpc_call *call, void *message) {
  static const Vllm__Grpc__Engine__AbortResponse DONE = VLLM__GRPC__ENGINE__ABORT_RESPONSE__INIT;
  const struct vllm *vllm = context;
  const Vllm__Grpc__Engine__AbortRequest *request = message;
  if (request->n_request_ids > VLLM_MAX_ABORT_IDS) {
    vllm->service->refusals[OUTCOME_INVALID]++;
    rpc_call_finish(call, RPC_INVALID_ARGUMENT, "request_ids: %zu is over the limit of %d",
                    request->n_request_ids, VLLM_MAX_ABORT_IDS);
  } else {
    for (size_t i = 0; i < request->n_request_ids; i++)
      roster_abort(vllm->service->roster, (const char *)request->request_ids[i].data,
                   request->request_ids[i].len);
    rpc_call_answer(call, &DONE);
  }
  rpc_message_free(message);
}
