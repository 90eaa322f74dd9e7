#include "worker/model/table.h"

#include "worker/model/module.h"

enum { STRIP_ITEMS = 128 }; // So many rows of a transposed table stay in the cache.

bool table_check(struct table table, int row_count, int item_count, struct error *error) {
  int rows = CEIL_DIV(row_count, table.rows_per_value);
  int items = CEIL_DIV(item_count, table.items_per_value);
  // A lone scale, or a column of them, may be stored with fewer dimensions.
  struct weight_shape shape = {table.tensor->is_float ? MIN(table.tensor->dimension_count, 2) : 2,
                               table.is_transposed ? items : rows,
                               table.is_transposed ? rows : items};
  return module_check_shape(table.tensor, shape, error);
}

// The stored values that hold some rows and items, in the tensor's own order.
struct part {
  struct table table;
  struct range rows, items; // Counted in values.
  size_t row_stride, item_stride;
  void *values;
};

static struct range values_of(struct range range, int per_value) {
  int first = range.first / per_value;
  return (struct range){first, CEIL_DIV(range.first + range.count, per_value) - first};
}

static size_t start_of(const struct part *part, int row) {
  return (size_t)(row / part->table.rows_per_value - part->rows.first) * part->row_stride;
}

static void spread_floats(const struct part *part, struct range rows, float *out) {
  size_t count = (size_t)part->rows.count * part->items.count;
  float *wide = NEW(float, count);
  dtype_convert(wide, DTYPE_F32, part->values, part->table.tensor->dtype, count);
  for (int row = rows.first; row < rows.first + rows.count; row++) {
    const float *from = wide + start_of(part, row);
    for (int i = 0; i < part->items.count; i++) *out++ = from[i * part->item_stride];
  }
  free(wide);
}

static void spread_row_of_nibbles(const struct part *part, int row, struct range items,
                                  uint8_t *out) {
  const uint32_t *words = (const uint32_t *)part->values + start_of(part, row);
  bool packs_items = part->table.items_per_value == WORD_NIBBLES;
  int place = row % WORD_NIBBLES;
  if (part->table.has_evens_first) place = place / 2 + place % 2 * (WORD_NIBBLES / 2);
  for (int item = items.first; item < items.first + items.count; item++) {
    int at = (packs_items ? item / WORD_NIBBLES : item) - part->items.first;
    uint32_t word = words[at * part->item_stride] + part->table.word_offset;
    *out++ = word >> 4 * (packs_items ? item % WORD_NIBBLES : place) & 0xf;
  }
}

static void spread_nibbles(const struct part *part, struct range rows, struct range items,
                           uint8_t *out) {
  for (int first = 0; first < items.count; first += STRIP_ITEMS) {
    struct range strip = {items.first + first, MIN(STRIP_ITEMS, items.count - first)};
    for (int row = 0; row < rows.count; row++)
      spread_row_of_nibbles(part, rows.first + row, strip, out + (size_t)row * items.count + first);
  }
}

bool table_read(struct table table, struct range rows, struct range items, void *out,
                struct error *error) {
  const struct stored_tensor *tensor = table.tensor;
  if (tensor->value_bytes == 1) return safetensors_read_stored(tensor, rows, items, out, error);
  struct part part = {.table = table,
                      .rows = values_of(rows, table.rows_per_value),
                      .items = values_of(items, table.items_per_value)};
  part.row_stride = table.is_transposed ? 1 : part.items.count;
  part.item_stride = table.is_transposed ? part.rows.count : 1;
  part.values =
      memory_resize(NULL, (size_t)part.rows.count * part.items.count, tensor->value_bytes);
  bool ok = table.is_transposed
                ? safetensors_read_stored(tensor, part.items, part.rows, part.values, error)
                : safetensors_read_stored(tensor, part.rows, part.items, part.values, error);
  if (ok && tensor->is_float) spread_floats(&part, rows, out);
  if (ok && !tensor->is_float) spread_nibbles(&part, rows, items, out);
  free(part.values);
  return ok;
}
