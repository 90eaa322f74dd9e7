// What a group serves, for the services that stand between clients and the engine.
#pragma once

#include "worker/api/grpc/port.h"
#include "worker/engine/engine.h"
#include "worker/text/tokenizer.h"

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
