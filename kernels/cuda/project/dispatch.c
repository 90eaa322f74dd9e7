// Which kernels carry out a projection.
#include "kernels/cuda/cuda.h"

static bool suits_short_blocks(const struct cuda_device *cuda, const struct projection *op) {
  enum { FEW_ROWS = 1536, SHORT_ROW = 1024 };
  struct matrix weight = op->weight;
  return op->token_count == 1 && cuda->is_hopper_or_later &&
         weight.columns <= ONE_TOKEN_MAX_COLUMNS &&
         (weight.rows <= FEW_ROWS || weight.columns <= SHORT_ROW);
}

void cuda_project(struct device *device, const struct projection *op) {
  struct cuda_device *cuda = cuda_of(device);
  if (op->token_count <= FUSED_MAX_TOKENS && op->weight.rows % 2 == 0 &&
      op->weight.columns % PIECE_VALUES == 0) {
    (suits_short_blocks(cuda, op) ? cuda_project_one : cuda_project_few)(cuda, op);
    return;
  }
  struct projection product = *op;
  if (op->norm) {
    cuda_rms_norm(cuda, cuda->scratch.project.normed, op);
    product.in = cuda->scratch.project.normed;
  }
  if (op->finish == PROJECT_GATE) product.out = cuda->scratch.project.ungated;
  cublas_project(cuda, &product);
  if (op->finish == PROJECT_GATE)
    cuda_gate(cuda, op->out, cuda->scratch.project.ungated,
              (size_t)op->token_count * op->weight.rows / 2);
}
