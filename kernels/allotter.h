// Hands out a device's memory. Without a device it only counts, so that the one function which sets
// some buffers aside also tells what they take.
#pragma once

#include "kernels/device.h"

struct allotter {
  struct device *device;
  size_t value_bytes; // Of an activation.
  uint64_t bytes;     // So far.
  bool is_short;      // Whether the device has lacked room for any.
};

struct allotter allotter_of(struct device *device);

// Each gives NULL if it only counts, or if memory is short. Pinned memory is not counted.
void *allot(struct allotter *allotter, size_t bytes);
void *allot_zeros(struct allotter *allotter, size_t bytes);
void *allot_activations(struct allotter *allotter, int token_count, int width);
void *allot_pinned(struct allotter *allotter, size_t bytes);
