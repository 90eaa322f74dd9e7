// Restates a vLLM Generate request as one of our own, whose checks then apply to both.
#pragma once

#include "proto/inference.pb-c.h"
#include "proto/vllm_engine.pb-c.h"
#include "worker/api/grpc/completion.h"

enum { VLLM_MAX_CHOICES = 128, VLLM_NO_LOGPROBS = -1 };

// How the replies are to look.
struct vllm_wishes {
  bool streams;
  int output_alternatives, prompt_alternatives; // For each log-probability, or VLLM_NO_LOGPROBS.
};

struct vllm_request {
  Lockstep__V1__GenerateRequest message; // Points into the rest, and into the original.
  size_t choice_count;
  enum text_kind text_kind;
  struct vllm_wishes wishes;

  Lockstep__V1__Sampling sampling;
  Lockstep__V1__TokenIds prompt;
  struct token_ids ids;
  Lockstep__V1__Sampling__LogitBiasEntry *biases;
};

// Refuses what Lockstep does not do.
bool vllm_request_is_supported(const Vllm__Grpc__Engine__GenerateRequest *original,
                               struct error *error);

// Fills in a zeroed `request`, which is to be freed even after an error.
bool vllm_request_read(const struct service *service,
                       const Vllm__Grpc__Engine__GenerateRequest *original,
                       struct vllm_request *request, struct error *error);
void vllm_request_free(struct vllm_request *request);
