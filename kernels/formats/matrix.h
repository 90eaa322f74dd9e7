// What can be asked of a matrix in any format. `dtype` is that of its values, if it is plain.
#pragma once

#include "kernels/formats/unit.h"
#include "kernels/kernels.h"

// The rows that are stored together.
static inline int matrix_band_rows(const struct matrix *matrix) {
  return matrix->format.kind == FORMAT_PLAIN ? 1 : BAND_ROWS;
}

// Of the bands that hold the first `row_count` rows.
uint64_t matrix_bytes(const struct matrix *matrix, enum dtype dtype, int row_count);

// Some rows as a matrix of their own. The first starts a band.
struct matrix matrix_rows(const struct matrix *matrix, enum dtype dtype, int first_row,
                          int row_count);

// The values of `row_count` rows in host memory. Unless it is plain, they are the start of a band.
void matrix_widen(float *values, const struct matrix *matrix, enum dtype dtype, int first_row,
                  int row_count);
