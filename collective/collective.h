// What the ranks of a group do together. Every rank makes the same calls in the same order, on
// device memory, and each is queued on the device's stream. A failure is fatal.
#pragma once

#include "kernels/kernels.h"

// Blocking exchanges of host memory through rank 0.
struct transport {
  void *context;
  int rank, rank_count;
  // Rank 0 gets every rank's `own` in `all`, in order. The others may pass NULL.
  void (*gather)(void *context, const void *own, size_t bytes, void *all);
  void (*broadcast)(void *context, void *data, size_t bytes);
};

// Whether `holds` is true on every rank.
bool transport_all(const struct transport *transport, bool holds);

struct collective {
  struct device *device;
  struct transport ranks;
  const char *name; // Of the path that small sums take.
  bool is_verified;
  // Where this rank puts its terms of a sum, with room for `max_count` activations. Between sums it
  // is free for any use.
  void *terms;
  size_t max_count;

  // residual[i] += the ranks' terms[i], with the same bits on every rank. Spoils the terms.
  void (*reduce_into)(struct collective *collective, void *residual, size_t count);
  // `parts` holds one part of `bytes` for each rank. Fills in the others' from their own.
  void (*all_gather)(struct collective *collective, void *parts, size_t bytes);
  // Graphs that captured the collective must be dropped first.
  void (*close)(struct collective *collective);

  // The rest may be NULL.
  // Gives up the path that `name` names for a plainer one, or returns false if there is none.
  bool (*fall_back)(struct collective *collective);
  // What has gone wrong behind the stream's back, or NULL. Any thread may ask.
  const char *(*failure)(struct collective *collective);
  // Lets kernels that wait for a peer give up, as the process is about to exit. From any thread.
  void (*abort)(struct collective *collective);
};

// For ranks on the CPU, and for a rank that is alone on any device.
struct collective *host_collective_open(struct device *device, struct transport ranks,
                                        size_t max_count);

// Keeps NCCL on loopback if the ranks meet there. Where they share a GPU, which NCCL refuses, has
// it take them for separate hosts. Call it before any thread starts.
void nccl_set_environment(int rank, bool shares_gpu, bool is_on_loopback);

// What NCCL has connected this rank with so far, such as "P2P/CUMEM, NET/IB/GDRDMA".
void nccl_describe_transports(char *text, size_t size);

// Rank 0 sends NCCL's id to the others, and all wait for each other.
struct collective *nccl_collective_open(struct device *device, struct transport ranks,
                                        size_t max_count);

#define PEER_NAME "peer memory"
enum { PEER_MAX_RANKS = 8, PEER_MAX_BYTES = 256 << 10 };

// Takes over `wide`, and does its sums of up to PEER_MAX_BYTES in one kernel over CUDA IPC. Where
// the ranks cannot reach each other's memory, it says so and returns `wide` itself.
struct collective *peer_collective_open(struct collective *wide, bool shares_gpu);

// Whether known terms, `count` of them, add up right in `residual` on every rank.
bool collective_check(struct collective *collective, void *residual, size_t count);

// Checks sizes from `min_count` up, which also makes the connections that NCCL opens on first use.
// A path that fails is given up, with a warning; for the last one that is fatal.
void collective_verify(struct collective *collective, void *residual, size_t min_count);
