// Quantised rows in the one plain form that lies between every checkpoint's and the device's.
#pragma once

#include "worker/base/format.h"

struct codes {
  struct format format; // fp8 or int4
  int rows, columns, group_count;
  uint8_t *values; // [row][column]
  float *scales;   // [row][group]
  uint8_t *zeros;  // [row][group]; 0 in fp8.
};

// Every weight starts out as zero.
struct codes codes_new(struct format format, int rows, int columns);
void codes_free(struct codes *codes);

// One row, which shares the memory of the whole.
struct codes codes_row(const struct codes *codes, int row);

// Copies `count` columns of a row, from `first` on, to the start of another. No group of `to` may
// span two of `from`.
void codes_copy_row(struct codes to, struct codes from, int first, int count);

// The values that a row stands for.
void codes_widen_row(float *values, struct codes row);

// Rounds to the nearest codes, with scales that span each group. A value that is not finite gives
// its group a scale that is not.
void codes_round_row(struct codes row, const float *values);
