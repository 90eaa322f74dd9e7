// Projections on a GPU: fused kernels for a few tokens, and cuBLASLt for more.
#pragma once

#include "kernels/allotter.h"
#include "kernels/kernels.h"

struct cuda_device;

enum { FUSED_MAX_TOKENS = 16, ONE_TOKEN_MAX_COLUMNS = 8192, PIECE_VALUES = 8 };

// What cuBLAS asks for on Hopper. Without one of ours it would allocate inside the graph.
#define CUBLAS_WORKSPACE_BYTES (32 * MIB)

struct project_scratch {
  void *normed;  // [token][hidden_size]
  void *ungated; // [token][2 * ffn_width]
  size_t ungated_bytes;
  void *workspace;
};

static inline struct project_scratch project_allot(struct allotter *allotter,
                                                   const struct kernel_limits *limits) {
  struct project_scratch scratch;
  scratch.normed = allot_activations(allotter, limits->token_count, limits->hidden_size);
  scratch.ungated_bytes =
      (size_t)limits->token_count * 2 * limits->ffn_width * allotter->value_bytes;
  scratch.ungated = allot(allotter, scratch.ungated_bytes);
  scratch.workspace = allot(allotter, CUBLAS_WORKSPACE_BYTES);
  return scratch;
}

void cuda_project(struct device *device, const struct projection *op);

// Its parts. The fused kernels need rows in pairs and columns in eights. That for one
// token also needs Hopper, and at most ONE_TOKEN_MAX_COLUMNS.
void cuda_project_one(struct cuda_device *cuda, const struct projection *op);
void cuda_project_few(struct cuda_device *cuda, const struct projection *op);
void cuda_rms_norm(struct cuda_device *cuda, void *out, const struct projection *op);
void cuda_gate(struct cuda_device *cuda, void *out, const void *in, size_t out_count);

// The projection without its norm or gate.
struct cublas_state *cublas_open(void);
void cublas_close(struct cublas_state *state);
void cublas_project(struct cuda_device *cuda, const struct projection *op);
