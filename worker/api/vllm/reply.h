// The replies of one choice of vLLM's Generate.
#pragma once

#include "worker/api/vllm/request.h"
#include "worker/rpc/rpc.h"
#include "worker/serve/sink.h"

// The choice so far, which its last message repeats. It starts zeroed.
struct vllm_choice {
  struct token_ids ids;
  struct token_results prompt_scores, tokens; // Kept only if log-probabilities are wanted.
};

// Adds `part` to the choice, and sends a chunk, a `complete`, both or neither.
void vllm_reply_send(struct rpc_call *call, struct vllm_wishes wishes, struct vllm_choice *choice,
                     const struct part *part);

void vllm_choice_free(struct vllm_choice *choice);
