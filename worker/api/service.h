// The public gRPC port, whose services are thin adapters between clients and the engine.
#pragma once

#include "worker/engine/engine.h"
#include "worker/rpc/rpc.h"
#include "worker/text/tokenizer.h"

#define SERVICE_DEFAULT_ADDRESS "127.0.0.1:50051"
#define INFERENCE_SERVICE "lockstep.v1.Inference"
#define INFERENCE_PATH(method) "/" INFERENCE_SERVICE "/" method
#define VLLM_SERVICE "vllm.grpc.engine.VllmEngine"

enum { SERVICE_MAX_REQUEST_BYTES = 16 << 20 };

struct served_rank {
  struct member member;
  char device[DEVICE_NAME_BYTES];
  uint64_t weight_bytes;
};

// How a Generate call has ended.
enum outcome {
  OUTCOME_COMPLETED,
  OUTCOME_CANCELLED,
  OUTCOME_INVALID,
  OUTCOME_QUEUE_FULL,
  OUTCOME_DRAINING,
  OUTCOME_FAILED,
  OUTCOME_COUNT,
};

// What a group serves. It must outlive the server.
struct service {
  const char *model_name, *folder;
  const struct model_config *config;
  const struct tokenizer *tokenizer; // NULL: token prompts only, and no text.
  int max_context;
  struct engine *engine;
  const struct served_rank *ranks;
  int rank_count;
  _Atomic uint64_t outcomes[OUTCOME_COUNT]; // Calls so far; start them at zero.
};

// Binds the public port, where health and reflection answer at once. With a `key`, clients must
// send it. Returns NULL on error.
struct rpc_server *service_bind(const char *address, const char *key, struct rpc_tls tls,
                                struct error *error);

void service_start(struct service *service, struct rpc_server *server);
