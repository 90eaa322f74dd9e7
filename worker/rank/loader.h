// Moves weights from a checkpoint to a device: many threads, each through a small pinned buffer.
#pragma once

#include "kernels/device.h"
#include "worker/base/array.h"
#include "worker/model/checkpoint.h"

// Contiguous rows on the device. Two slices take turns row by row; what none covers is zero.
struct block {
  uint64_t offset;
  enum dtype dtype;
  int rows, columns;
  int slice_count;
  struct weight_slice slices[2];
};

struct blocks ARRAY_OF(struct block);

// Fills the blocks, whose offsets count from `memory`.
bool loader_run(const struct blocks *blocks, const struct checkpoint *checkpoint,
                struct device *device, char *memory, bool shows_progress, struct error *error);
