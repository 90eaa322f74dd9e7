// Private to this package: the kernels of the path through peer memory.
#pragma once

#include "kernels/cuda/cuda.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "collective/paths.h"

// A rank sends its partial sums whole to every peer, so the more ranks, the sooner NCCL is faster.
enum { PEER_BYTES_OF_ALL_RANKS = 2 << 20 };
enum { PEER_MAX_BLOCKS = 128 };

// What one rank's peers write to. A cell is all ones while it is empty.
struct peer_inbox {
  uint64_t cells[2][PEER_BYTES_OF_ALL_RANKS / sizeof(uint64_t)]; // [turn][sender][word]
  unsigned turns[PEER_MAX_BLOCKS];                               // By block; the owner's alone.
  unsigned starts[PEER_MAX_BLOCKS]; // By block: how often it has started, on a shared GPU.
};

// In pinned host memory, where a kernel looks only when it has waited for long.
struct peer_patience {
  volatile uint64_t limit_ns;
  volatile bool has_run_out; // From then on no kernel waits, and sums are wrong.
};

struct peer_links {
  struct peer_inbox *inboxes[PEER_MAX_RANKS];
  int rank, rank_count;
  int sender_cells; // How many cells of a turn each sender has.
  int max_blocks;
  bool shares_gpus;
  struct peer_patience *patience;
};

void peer_reduce_into(struct cuda_device *cuda, const struct peer_links *links, void *residual,
                      const void *partial_sums, size_t count);

// A cell carries 4 bytes of a part.
void peer_all_gather(struct cuda_device *cuda, const struct peer_links *links, void *parts,
                     size_t bytes);

#ifdef __cplusplus
}
#endif
