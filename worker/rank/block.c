#include "worker/rank/block.h"

#include "kernels/formats/matrix.h"
#include "kernels/formats/scaled.h"

// What a source gives to some rows of its block.
struct share {
  struct weight_slice slice;
  int first_row; // Among those rows.
};

static struct share share_of(const struct block *block, int source, struct block_rows rows) {
  struct weight_slice slice = block->sources[source].slice;
  int step = block->row_step, start = block->sources[source].first_row - rows.first;
  int first = CEIL_DIV(MAX(-start, 0), step);
  int end = MIN(CEIL_DIV(MAX(rows.count - start, 0), step), slice.rows.count);
  slice.rows = (struct range){slice.rows.first + first, MAX(end - first, 0)};
  slice.expert += rows.matrix;
  if (slice.columns.count == 0) slice.rows.count = 0;
  return (struct share){slice, start + first * step};
}

static bool read_values(const struct block *block, const struct checkpoint *checkpoint,
                        struct block_rows rows, char *out, struct error *error) {
  size_t row_bytes = block->matrix.columns * dtype_bytes(block->dtype), covered = 0;
  struct share shares[BLOCK_MAX_SOURCES];
  for (int i = 0; i < block->source_count; i++) {
    shares[i] = share_of(block, i, rows);
    covered += (size_t)shares[i].slice.rows.count * shares[i].slice.columns.count;
  }
  if (covered < (size_t)rows.count * block->matrix.columns) memset(out, 0, rows.count * row_bytes);
  for (int i = 0; i < block->source_count; i++)
    if (shares[i].slice.rows.count &&
        !checkpoint_read(checkpoint, shares[i].slice, block->dtype,
                         out + shares[i].first_row * row_bytes, block->row_step * row_bytes, error))
      return false;
  return true;
}

static bool read_codes(const struct checkpoint *checkpoint, struct share share, int row_step,
                       const struct codes *out, struct error *error) {
  if (share.slice.rows.count == 0) return true;
  struct codes codes;
  bool ok = checkpoint_read_codes(checkpoint, share.slice, &codes, error);
  for (int row = 0; ok && row < codes.rows; row++)
    codes_copy_row(codes_row(out, share.first_row + row * row_step), codes_row(&codes, row), 0,
                   codes.columns);
  codes_free(&codes);
  return ok;
}

static bool make_scaled(const struct block *block, const struct checkpoint *checkpoint,
                        struct block_rows rows, char *out, struct error *error) {
  const struct matrix *matrix = &block->matrix;
  struct codes codes = codes_new(matrix->format, ROUND_UP(rows.count, BAND_ROWS), matrix->columns);
  bool ok = true;
  for (int i = 0; ok && i < block->source_count; i++)
    ok = read_codes(checkpoint, share_of(block, i, rows), block->row_step, &codes, error);
  for (int row = 0; ok && row < rows.count; row += BAND_ROWS)
    scaled_pack(out + matrix_bytes(matrix, block->dtype, row), &codes, row);
  codes_free(&codes);
  return ok;
}

uint64_t block_made_bytes(const struct block *block, int row_count) {
  struct matrix made = block->matrix;
  if (made.format.kind == FORMAT_PACKED) made.format.kind = FORMAT_PLAIN;
  return matrix_bytes(&made, block->dtype, row_count);
}

bool block_make(const struct block *block, const struct checkpoint *checkpoint,
                struct block_rows rows, void *out, struct error *error) {
  return format_is_quantised(block->matrix.format)
             ? make_scaled(block, checkpoint, rows, out, error)
             : read_values(block, checkpoint, rows, out, error);
}
