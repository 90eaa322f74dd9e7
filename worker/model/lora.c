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

// Lines are rows of the matrix for the left factor, and columns for the right. A tensor has either
// a row or a column for each. Groups of `group_size` lines are written side by side.
static bool read_factor(const struct stored_tensor *tensor, bool has_rows, struct range lines,
                        size_t rank, size_t group_size, float *out, struct error *error) {
  size_t count = (size_t)lines.count;
  float *stored = memory_resize(NULL, count * rank, sizeof *stored);
  bool ok = !has_rows || safetensors_read(tensor, lines, (struct range){0, (int)rank}, DTYPE_F32,
                                          stored, rank * sizeof *stored, error);
  // A row at a time, or all the other columns would be read too.
  for (size_t k = 0; ok && !has_rows && k < rank; k++)
    ok = safetensors_read(tensor, (struct range){(int)k, 1}, lines, DTYPE_F32, stored + k * count,
                          count * sizeof *stored, error);
  size_t line_stride = has_rows ? rank : 1, rank_stride = has_rows ? 1 : count;
  for (size_t first = 0; ok && first < count; first += group_size)
    for (size_t k = 0; k < rank; k++, out += group_size)
      for (size_t i = 0; i < MIN(group_size, count - first); i++)
        out[i] = stored[(first + i) * line_stride + k * rank_stride];
  free(stored);
  return ok;
}

static bool read_factors(const struct lora *lora, struct range rows, struct range columns,
                         struct factors *factors, struct error *error) {
  size_t rank = factors->rank = lora->a->rows;
  factors->width = ROUND_UP((size_t)columns.count, TILE_COLUMNS);
  factors->left = NEW(float, ROUND_UP((size_t)rows.count, TILE_ROWS) * rank);
  factors->right = NEW(float, factors->width *rank);
  bool flips = lora->is_transposed;
  return read_factor(flips ? lora->a : lora->b, !flips, rows, rank, 1, factors->left, error) &&
         read_factor(flips ? lora->b : lora->a, flips, columns, rank, TILE_COLUMNS, factors->right,
                     error);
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
