// Which kernels carry out a projection.
#include "kernels/cuda/cuda.h"

static bool suits_short_blocks(const struct cuda_device *cuda, const struct projection *op) {
  enum { FEW_ROWS = 1536, SHORT_ROW = 1024 };
  struct matrix weight = op->weight;
  return op->token_count == 1 && cuda->is_hopper_or_later &&
         weight.columns <= ONE_TOKEN_MAX_COLUMNS &&
         (weight.rows <= FEW_ROWS || weight.columns <= SHORT_ROW);
}

static bool suits_fp8_products(const struct cuda_device *cuda, const struct projection *op) {
  struct format format = op->weight.format;
  return cuda->has_warpgroups && format.kind == FORMAT_FP8 &&
         format.group_columns % (2 * UNIT_COLUMNS) == 0 && op->token_count > UNROUNDED_MAX_TOKENS &&
         (size_t)op->token_count * rounded_pitch(op) <= cuda->scratch.project.ungated_bytes;
}

// cuBLASLt takes the matrix in pieces, widened into scratch memory that stays in L2.
static void project_widened(struct cuda_device *cuda, const struct projection *op) {
  struct matrix weight = op->weight;
  enum dtype dtype = cuda->device.activation_dtype;
  size_t value_bytes = dtype_bytes(dtype);
  size_t out_bytes = op->finish == PROJECT_LOGITS ? sizeof(float) : value_bytes;
  int most_rows = (int)(WIDENED_BYTES / (BAND_ROWS * weight.columns * value_bytes)) * BAND_ROWS;
  for (int row = 0; row < weight.rows; row += most_rows) {
    struct matrix piece = matrix_rows(&weight, dtype, row, MIN(most_rows, weight.rows - row));
    struct projection part = *op;
    part.weight = (struct matrix){cuda->scratch.project.widened, piece.rows, piece.columns, {0}};
    part.bias = op->bias ? (const char *)op->bias + row * value_bytes : NULL;
    part.out = (char *)op->out + row * out_bytes;
    cuda_widen(cuda, cuda->scratch.project.widened, &piece);
    cublas_project(cuda, &part, weight.rows);
  }
}

static void project_by_library(struct cuda_device *cuda, struct projection op) {
  void *out = op.out;
  if (op.finish == PROJECT_GATE) op.out = cuda->scratch.project.ungated;
  if (op.weight.format.kind == FORMAT_PLAIN)
    cublas_project(cuda, &op, op.weight.rows);
  else
    project_widened(cuda, &op);
  if (op.finish == PROJECT_GATE)
    cuda_gate(cuda, out, op.out, (size_t)op.token_count * op.weight.rows / 2);
}

void cuda_project(struct device *device, const struct projection *op) {
  struct cuda_device *cuda = cuda_of(device);
  bool is_plain = op->weight.format.kind == FORMAT_PLAIN;
  bool fuses = op->weight.rows % 2 == 0 && op->weight.columns % PIECE_VALUES == 0;
  if (fuses && op->token_count <= FUSED_MAX_TOKENS) {
    if (!is_plain)
      cuda_project_few_bands(cuda, op, ungrouped(op));
    else if (suits_short_blocks(cuda, op))
      cuda_project_one(cuda, op);
    else
      cuda_project_few(cuda, op, ungrouped(op));
    return;
  }
  struct projection product = *op;
  if (fuses && suits_fp8_products(cuda, op)) {
    cuda_round_inputs(cuda, cuda->scratch.project.ungated, op);
    product.in = cuda->scratch.project.ungated;
    cuda_project_rounded(cuda, &product);
    return;
  }
  if (op->norm) {
    cuda_rms_norm(cuda, cuda->scratch.project.normed, op);
    product.in = cuda->scratch.project.normed;
  }
  if (fuses && !is_plain && cuda->has_warpgroups)
    cuda_project_many_bands(cuda, &product, ungrouped(op));
  else
    project_by_library(cuda, product);
}
