// The arithmetic of merging a LoRA into a rectangle of a matrix. It is done in fp32, and each value
// comes out the same whichever rectangle it is asked for in, and on whichever CPU.
#pragma once

#include "worker/model/safetensors.h"

// Adds scale * b * a to a matrix, or for an embedding table the transpose of that.
struct lora {
  const struct stored_tensor *a, *b;
  bool is_transposed;
  float scale;
  const struct stored_tensor *magnitudes; // DoRA: the length that each row then gets. May be NULL.
};

// The matrix beneath. Its reader is as safetensors_read, in fp32.
struct lora_base {
  bool (*read)(const void *context, struct range rows, struct range columns, float *out,
               size_t row_stride_bytes, struct error *error);
  const void *context;
};

// As safetensors_read, of the merged matrix.
bool lora_read(const struct lora *lora, struct lora_base base, struct range rows,
               struct range columns, enum dtype dtype, void *out, size_t row_stride_bytes,
               struct error *error);
