// vLLM's gRPC service, vllm.grpc.engine.VllmEngine, through which gateways reach a group.
#pragma once

#include <jansson.h>

#include "worker/api/vllm/tokenizer_bundle.h"
#include "worker/serve/service.h"

// The context of its handlers.
struct vllm {
  struct service *service;
  char *folder;   // Absolute.
  json_t *config; // For the labels that only gateways read; NULL if config.json has gone.
  double started_s;

  pthread_mutex_t bundle_lock;
  struct tokenizer_bundle *bundle; // Most often made when it is first asked for.
};

// `base` has config.json, which an adapter's folder lacks. If the service's folder `may_go`, as a
// training run's early checkpoints do, its tokenizer is packed at once.
void vllm_add(struct service *service, const char *base, bool may_go, struct rpc_server *server);

void vllm_on_generate(void *context, struct rpc_call *call, void *message);
void vllm_on_abort(void *context, struct rpc_call *call, void *message);
