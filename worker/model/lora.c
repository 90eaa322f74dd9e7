#include "worker/model/lora.h"

#include <math.h>

#include "worker/base/numbers.h"
#include "worker/base/vectorize.h"

enum {
  LANES = 8,
  TILE_ROWS = 4, // A tile's sums stay in registers.
  TILE_COLUMNS = 2 * LANES,
  BLOCK_ROWS = 32, // Rows that use a strip of the right factor while it is in the nearest cache.
};

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));

// A rectangle's part of the two factors, padded with zeros to whole tiles.
struct factors {
  size_t rank, width;
  float *left;  // [row][rank]
  float *right; // [column / TILE_COLUMNS][rank][column % TILE_COLUMNS]
};

// A factor has `rank` values for each line of the matrix: each row for the left factor, and each
// column for the right. Both readers put groups of `group_size` lines side by side.
static bool read_rows(const struct stored_tensor *tensor, struct range lines, size_t group_size,
                      float *out, struct error *error) {
  size_t count = (size_t)lines.count, rank = tensor->columns;
  float *rows = NEW(float, count *rank);
  bool ok = safetensors_read(tensor, lines, (struct range){0, (int)rank}, DTYPE_F32, rows,
                             rank * sizeof *rows, error);
  for (size_t first = 0; first < count; first += group_size)
    for (size_t k = 0; k < rank; k++, out += group_size)
      for (size_t i = 0; i < MIN(group_size, count - first); i++)
        out[i] = rows[(first + i) * rank + k];
  free(rows);
  return ok;
}

// A row of the tensor at a time, or all its other columns would be read too.
static bool read_columns(const struct stored_tensor *tensor, struct range lines, size_t group_size,
                         float *out, struct error *error) {
  size_t count = (size_t)lines.count, rank = tensor->rows;
  float *row = NEW(float, ROUND_UP(count, group_size));
  bool ok = true;
  for (size_t k = 0; ok && k < rank; k++) {
    ok = safetensors_read(tensor, (struct range){(int)k, 1}, lines, DTYPE_F32, row,
                          count * sizeof *row, error);
    for (size_t first = 0; first < count; first += group_size)
      memcpy(out + first * rank + k * group_size, row + first, group_size * sizeof *row);
  }
  free(row);
  return ok;
}

static bool read_factors(const struct lora *lora, struct range rows, struct range columns,
                         struct factors *factors, struct error *error) {
  size_t rank = factors->rank = lora->a->rows;
  factors->width = ROUND_UP((size_t)columns.count, TILE_COLUMNS);
  factors->left = NEW(float, ROUND_UP((size_t)rows.count, TILE_ROWS) * rank);
  factors->right = NEW(float, factors->width *rank);
  if (lora->is_transposed)
    return read_columns(lora->a, rows, 1, factors->left, error) &&
           read_rows(lora->b, columns, TILE_COLUMNS, factors->right, error);
  return read_rows(lora->b, rows, 1, factors->left, error) &&
         read_columns(lora->a, columns, TILE_COLUMNS, factors->right, error);
}

VECTORIZED static void add_product(float *block, int row_count, const float *left,
                                   const struct factors *factors, float scale) {
  size_t rank = factors->rank, width = factors->width;
  for (size_t column = 0; column < width; column += TILE_COLUMNS) {
    const lanes *strip = (const lanes *)(factors->right + column * rank);
    for (int row = 0; row < row_count; row += TILE_ROWS) {
      lanes sums[TILE_ROWS][2] = {{{0}}};
      for (size_t k = 0; k < rank; k++)
        for (int i = 0; i < TILE_ROWS; i++)
          for (int j = 0; j < 2; j++) sums[i][j] += left[(row + i) * rank + k] * strip[2 * k + j];
      for (int i = 0; i < TILE_ROWS; i++)
        for (int j = 0; j < 2; j++)
          ((lanes *)(block + (row + i) * width + column))[j] += sums[i][j] * scale;
    }
  }
}

static bool set_lengths(const struct lora *lora, struct range rows, float *block, size_t width,
                        struct error *error) {
  float lengths[BLOCK_ROWS];
  if (!safetensors_read(lora->magnitudes, rows, (struct range){0, 1}, DTYPE_F32, lengths,
                        sizeof *lengths, error))
    return false;
  for (int row = 0; row < rows.count; row++, block += width) {
    double squares = 0;
    for (size_t i = 0; i < width; i++) squares += (double)block[i] * block[i];
    float factor = squares > 0 ? (float)(lengths[row] / sqrt(squares)) : 0;
    for (size_t i = 0; i < width; i++) block[i] *= factor;
  }
  return true;
}

bool lora_read(const struct lora *lora, struct lora_base base, struct range rows,
               struct range columns, enum dtype dtype, void *out, size_t row_stride_bytes,
               struct error *error) {
  // A row's length takes all of it.
  struct range merged = lora->magnitudes ? (struct range){0, (int)lora->a->columns} : columns;
  struct factors factors;
  bool ok = read_factors(lora, rows, merged, &factors, error);
  float *block = NEW(float, BLOCK_ROWS *factors.width);
  for (int first = 0; ok && first < rows.count; first += BLOCK_ROWS) {
    struct range part = {rows.first + first, MIN(BLOCK_ROWS, rows.count - first)};
    ok = base.read(base.context, part, merged, block, factors.width * sizeof *block, error);
    add_product(block, part.count, factors.left + first * factors.rank, &factors, lora->scale);
    ok = ok && (!lora->magnitudes || set_lengths(lora, part, block, factors.width, error));
    for (int row = 0; ok && row < part.count; row++)
      dtype_convert((char *)out + (size_t)(first + row) * row_stride_bytes, dtype,
                    block + row * factors.width + (columns.first - merged.first), DTYPE_F32,
                    (size_t)columns.count);
  }
  free(block);
  free(factors.left);
  free(factors.right);
  return ok;
}
