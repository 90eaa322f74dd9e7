// One safetensors file: its header, checked as untrusted, and reads of parts of its tensors.
#pragma once

#include <jansson.h>

#include "worker/base/array.h"
#include "worker/model/checkpoint.h"

enum { SAFETENSORS_MAX_HEADER_BYTES = 16 << 20 };

struct stored_tensor {
  const struct safetensors *file;
  const char *name;
  const char *type; // As the file names it.
  size_t value_bytes;
  bool is_float; // Whether it has a `dtype`.
  enum dtype dtype;
  int dimension_count;
  uint64_t rows, columns;      // The first dimension, and the product of the others.
  uint64_t last_size;          // Of the last dimension.
  uint64_t offset, size_bytes; // Within the file.
};

struct safetensors {
  char *path;
  int descriptor;
  json_t *header; // Owns the tensors' names.
  struct ARRAY_OF(struct stored_tensor) tensors;
};

// The tensors point at `file`, so it must not move. Close it after an error too.
bool safetensors_open(const char *folder, const char *name, struct safetensors *file,
                      struct error *error);
void safetensors_close(struct safetensors *file);

// Refuses a tensor that has no `dtype`.
bool safetensors_check_float(const struct stored_tensor *tensor, struct error *error);

// As checkpoint_read, for a rectangle that lies within the tensor and is not empty.
bool safetensors_read(const struct stored_tensor *tensor, struct range rows, struct range columns,
                      enum dtype dtype, void *out, size_t row_stride_bytes, struct error *error);

// Likewise, for a tensor of any type: its values as they are stored, with no gaps.
bool safetensors_read_stored(const struct stored_tensor *tensor, struct range rows,
                             struct range columns, void *out, struct error *error);
