// Moves weights from a checkpoint to a device: many threads, each through a small pinned buffer.
#pragma once

#include "worker/rank/block.h"

// Memory that is kept from one run to the next, since a reload must not find too little.
struct staging {
  char *memory;
  size_t bytes;
};

// Starts out zeroed, but for the first two.
struct loader {
  struct device *device;
  bool shows_progress;
  struct staging pinned, packing_room;
};

// What it takes of a GPU to pack weights of the usual widths.
uint64_t loader_packing_bytes(void);

// Fills the blocks, but for packed ones that overflow, which it marks.
bool loader_fill(struct loader *loader, struct blocks *blocks, const struct checkpoint *checkpoint,
                 struct error *error);

// Marks the packed blocks that would overflow, and writes none.
bool loader_try_packing(struct loader *loader, struct blocks *blocks,
                        const struct checkpoint *checkpoint, struct error *error);
