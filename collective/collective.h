// What the ranks of a group do together. Every rank makes the same calls in the same order, on
// device memory, and each is queued on the device's stream. A failure is fatal.
#pragma once

#include "kernels/kernels.h"

struct collective {
  struct device *device;
  int rank, rank_count;

  // Replaces `count` activations with their sum over the ranks: the same bits on every rank.
  void (*all_reduce)(struct collective *collective, void *values, size_t count);
  // `parts` holds one part of `bytes` for each rank. Fills in the others' from their own.
  void (*all_gather)(struct collective *collective, void *parts, size_t bytes);
  // What has gone wrong behind the stream's back, or NULL. Any thread may ask.
  const char *(*failure)(struct collective *collective);
  // Graphs that captured the collective must be dropped first.
  void (*close)(struct collective *collective);
};

// Blocking exchanges of host memory through rank 0.
struct transport {
  void *context;
  int rank, rank_count;
  // Rank 0 gets every rank's `own` in `all`, in order. The others may pass NULL.
  void (*gather)(void *context, const void *own, size_t bytes, void *all);
  void (*broadcast)(void *context, void *data, size_t bytes);
};

// For ranks on the CPU, and for a rank that is alone on any device.
struct collective *host_collective_open(struct device *device, struct transport transport);

// Keeps NCCL on loopback. Where ranks share a GPU, which NCCL refuses, has it take them for
// separate hosts. Call it before any thread starts.
void nccl_set_environment(int rank, bool shares_gpu);

// Rank 0 sends NCCL's id through `transport`, and all wait for each other.
struct collective *nccl_collective_open(struct device *device, struct transport transport);

// residual += the ranks' sum of `partial`. A rank that is alone adds as it projects, and leaves
// nothing to do here.
static inline void collective_reduce_into(struct collective *collective, void *residual,
                                          void *partial, size_t count) {
  if (collective->rank_count == 1) return;
  collective->all_reduce(collective, partial, count);
  collective->device->kernels->add(collective->device, residual, partial, count);
}

// Sums known values, in messages from `min_count` to `max_count` activations, through `buffer`.
// That also makes the connections which NCCL opens on first use. Wrong sums are fatal.
void collective_verify(struct collective *collective, void *buffer, size_t min_count,
                       size_t max_count);
