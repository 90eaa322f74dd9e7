#include "kernels/formats/matrix.h"

#include "kernels/formats/packed.h"
#include "kernels/formats/scaled.h"
#include "worker/base/memory.h"

static size_t band_bytes(const struct matrix *matrix, enum dtype dtype) {
  if (matrix->format.kind == FORMAT_PLAIN) return matrix->columns * dtype_bytes(dtype);
  if (matrix->format.kind == FORMAT_PACKED) return packed_band_bytes(matrix->columns);
  return scaled_band_bytes(matrix->format, matrix->columns);
}

uint64_t matrix_bytes(const struct matrix *matrix, enum dtype dtype, int row_count) {
  return (uint64_t)CEIL_DIV(row_count, matrix_band_rows(matrix)) * band_bytes(matrix, dtype);
}

struct matrix matrix_rows(const struct matrix *matrix, enum dtype dtype, int first_row,
                          int row_count) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a matrix that is only measured has no memory.
  const void *values = (void *)((uintptr_t)matrix->values + matrix_bytes(matrix, dtype, first_row));
  return (struct matrix){values, row_count, matrix->columns, matrix->format};
}

void matrix_widen(float *values, const struct matrix *matrix, enum dtype dtype, int first_row,
                  int row_count) {
  const void *band = matrix_rows(matrix, dtype, first_row, row_count).values;
  size_t columns = (size_t)matrix->columns;
  if (matrix->format.kind == FORMAT_PLAIN) {
    dtype_convert(values, DTYPE_F32, band, dtype, row_count * columns);
  } else if (matrix->format.kind == FORMAT_PACKED) {
    uint16_t *whole = NEW(uint16_t, BAND_ROWS * columns);
    packed_unpack(whole, band, matrix->columns);
    dtype_convert(values, DTYPE_F32, whole, DTYPE_BF16, row_count * columns);
    free(whole);
  } else {
    struct codes codes = codes_new(matrix->format, BAND_ROWS, matrix->columns);
    scaled_unpack(&codes, 0, band);
    for (int row = 0; row < row_count; row++)
      codes_widen_row(values + row * columns, codes_row(&codes, row));
    codes_free(&codes);
  }
}
