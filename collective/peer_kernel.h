// Private to this package: the kernel behind --allreduce peer.
#pragma once

#include "kernels/cuda/cuda.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "collective/collective.h"

enum { PEER_THREADS = 256 };
#define PEER_MAX_PIECES (PEER_MAX_BYTES / sizeof(uint4))

// What one rank's peers write to. Every word of a cell is all ones until a term arrives in it.
struct peer_inbox {
  uint4 cells[2][PEER_MAX_RANKS][PEER_MAX_PIECES]; // [turn][sender][piece]
  unsigned turns[PEER_MAX_PIECES / PEER_THREADS];  // By block; the owner's alone.
};

struct peer_links {
  struct peer_inbox *inboxes[PEER_MAX_RANKS];
  int rank, rank_count;
  const unsigned *aborted; // In pinned host memory.
  uint64_t patience_ns;    // A kernel that waits longer gives up, and leaves a wrong sum.
  bool shares_gpu;
};

void peer_reduce_into(struct cuda_device *cuda, const struct peer_links *links, void *residual,
                      const void *terms, size_t count);

#ifdef __cplusplus
}
#endif
