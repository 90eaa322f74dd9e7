// A vLLM Generate request as plain parameters.
#pragma once

#include "proto/vllm_engine.pb-c.h"
#include "worker/serve/params.h"

enum { VLLM_NO_LOGPROBS = -1 };

// How the replies are to look.
struct vllm_wishes {
  bool streams;
  int output_alternatives, prompt_alternatives; // For each log-probability, or VLLM_NO_LOGPROBS.
};

// Checks only what is particular to this protocol. `params` is to be freed even after a refusal.
enum outcome vllm_request_read(const struct service *service,
                               const Vllm__Grpc__Engine__GenerateRequest *message,
                               struct generate_params *params, struct vllm_wishes *wishes,
                               struct error *error);
