// A tensor that has an item for each row of a matrix and each of its columns, or groups of columns.
#pragma once

#include "worker/model/safetensors.h"

enum { WORD_NIBBLES = 8 };

// Its items are floats, bytes, or the nibbles of 32-bit words, lowest first.
struct table {
  const struct stored_tensor *tensor;
  int rows_per_value, items_per_value; // That are packed into a stored value, or that share it.
  bool is_transposed;
  bool has_evens_first; // A word holds rows 0, 2, 4, 6, 1, 3, 5, 7.
  uint32_t word_offset; // Is added to each word.
};

// Refuses a tensor of another shape than these counts call for.
bool table_check(struct table table, int row_count, int item_count, struct error *error);

// Writes [row][item]: fp32 for floats, else a byte each.
bool table_read(struct table table, struct range rows, struct range items, void *out,
                struct error *error);
