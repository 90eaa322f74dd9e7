// One matrix or vector on the device, or a run of experts' matrices, and how its bytes are made
// from a checkpoint.
#pragma once

#include "kernels/kernels.h"
#include "worker/base/array.h"
#include "worker/model/checkpoint.h"

enum { BLOCK_MAX_SOURCES = 3 };

// What no source covers is zero.
struct block {
  struct matrix matrix;
  enum dtype dtype; // Of its values, unless they are quantised.
  int matrix_count; // The first is `matrix`. Each of the others follows it, and is of the next
                    // expert.
  int source_count;
  struct {
    struct weight_slice slice;
    int first_row; // In the block.
  } sources[BLOCK_MAX_SOURCES];
  int row_step;           // From one row of a source to its next. Above 1, the sources take turns.
  _Atomic bool overflows; // It is packed, and the last pass of the loader met too many strays.
};

struct blocks ARRAY_OF(struct block);

struct block_rows {
  int matrix;
  int first, count;
};

// Writes the bytes of `rows`, which start a band and a turn of the sources, to host memory. Those
// of a packed block are plain, for the device to pack.
bool block_make(const struct block *block, const struct checkpoint *checkpoint,
                struct block_rows rows, void *out, struct error *error);
uint64_t block_made_bytes(const struct block *block, int row_count);
