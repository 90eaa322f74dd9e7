// A layer's experts as two tensors of three dimensions: [expert][gate rows, then up rows][input]
// and [expert][output][input]. Llama 4 swaps the last two.
#pragma once

#include "worker/model/safetensors.h"

enum stacked_part { STACKED_GATE_UP, STACKED_DOWN, STACKED_PART_COUNT };

static inline enum stacked_part stacked_part_of(enum weight_role role) {
  return role == WEIGHT_EXPERT_DOWN ? STACKED_DOWN : STACKED_GATE_UP;
}

static inline bool stacked_is_transposed(const struct model_config *config) {
  return config->ffn_naming == NAMING_LLAMA4;
}

// Tells which of the two a tensor of MODULE_EXPERTS is, and checks its type and shape.
bool stacked_check(const struct model_config *config, const struct stored_tensor *tensor,
                   const char *suffix, enum stacked_part *part, struct error *error);

// As checkpoint_read, for a slice that is not empty.
bool stacked_read(const struct model_config *config, const struct stored_tensor *tensor,
                  struct weight_slice slice, enum dtype dtype, void *out, size_t row_stride_bytes,
                  struct error *error);
