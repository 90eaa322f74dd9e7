// The tensors of one quantised matrix in a checkpoint: their names, checks and layouts.
#pragma once

#include "worker/base/codes.h"
#include "worker/model/safetensors.h"
#include "worker/model/weight.h"

enum quantised_part {
  PART_CODES,
  PART_SCALES,
  PART_ZEROS,
  PART_GROUP_IDS,
  PART_UNUSED, // It bears only on rounding activations, or repeats a shape.
  PART_COUNT,
};

struct quantised {
  const struct stored_tensor *parts[PART_COUNT];
};

// What a tensor with this `suffix` is to its module, or PART_COUNT if it is no part.
enum quantised_part quantised_part_of(enum code_dialect dialect, const struct stored_tensor *tensor,
                                      const char *suffix);

// Checks the parts of a matrix that has any, against each other and the config. It reads the
// scales.
bool quantised_check(const struct quantised *matrix, const struct quantization *quantization,
                     struct weight_shape shape, struct error *error);

// Fills `codes` from a rectangle of its size. None of its groups may span two of the matrix's.
bool quantised_read(const struct quantised *matrix, const struct quantization *quantization,
                    struct range rows, struct range columns, const struct codes *codes,
                    struct error *error);
