// Moves weights from a checkpoint to a device: many threads, each through a small pinned buffer.
#pragma once

#include "worker/rank/block.h"

// Starts out zeroed, but for the first two.
struct loader {
  struct device *device;
  bool shows_progress;
  char *staging; // Kept from one run to the next, since pinned memory lasts as long as the device.
  size_t staging_bytes;
};

// Fills the blocks. A packed one that overflows is an error.
bool loader_fill(struct loader *loader, struct blocks *blocks, const struct checkpoint *checkpoint,
                 struct error *error);

// Finds out which of the packed blocks overflow, and writes none.
bool loader_try_packing(struct loader *loader, struct blocks *blocks,
                        const struct checkpoint *checkpoint, struct error *error);
