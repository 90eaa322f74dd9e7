// The ways to hold a matrix of weights.
#pragma once

#include <stdbool.h>

#include "worker/base/dtype.h"
#include "worker/base/numbers.h"

enum format_kind {
  FORMAT_PLAIN,
  FORMAT_PACKED, // bf16 in 12 bits, with no loss.
  FORMAT_FP8,    // E4M3 * scale
  FORMAT_INT4,   // (code - zero) * scale
};

struct format {
  enum format_kind kind;
  // In fp8 and int4, each row has a scale for so many columns, a power of two. 0: for all.
  int group_columns;
  enum dtype scale_dtype; // It holds every scale exactly.
};

static inline const char *format_name(enum format_kind kind) {
  static const char *const NAMES[] = {"plain", "packed", "fp8", "int4"};
  return NAMES[kind];
}

static inline bool format_is_quantised(struct format format) {
  return format.kind == FORMAT_FP8 || format.kind == FORMAT_INT4;
}

static inline int format_group_of(struct format format, int column) {
  return format.group_columns ? column / format.group_columns : 0;
}

// The last group may be short.
static inline int format_group_count(struct format format, int columns) {
  return format_group_of(format, columns - 1) + 1;
}

// The format of a matrix's columns from `first_column` on. Where that splits a group, the groups
// get smaller and scales repeat.
static inline struct format format_from(struct format format, int first_column) {
  while (format.group_columns && first_column % format.group_columns) format.group_columns /= 2;
  return format;
}
