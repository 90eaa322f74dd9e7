// A one-shot all-reduce with its residual add. Each thread writes one piece of its rank's terms
// into every peer's inbox, and polls its own until all theirs are there. The data is its own flag,
// so one crossing of the fabric is all that it takes, and a graph replays it unchanged.
//
// A block's calls take turns between two sets of cells, and it empties a cell once it has read it.
// A peer writes that cell again two calls later, by when it has seen this rank's terms of the call
// in between. The two fences make that a chain of causality at system scope: empty the cell, fence,
// send; then on the peer receive, fence, send.
#include "collective/peer_kernel.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"

constexpr uint32_t EMPTY = ~0U;           // A pair of NaNs in bf16 and in fp16,
constexpr uint32_t OTHER_NANS = ~0U >> 1; // and what is sent in its place.
constexpr int POLLS_PER_CHECK = 1024;

// Each of the four words is atomic, and each is checked.
__device__ static void store_relaxed(uint4 *cell, uint4 piece) {
  asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1,%2,%3,%4};" ::"l"(cell), "r"(piece.x),
               "r"(piece.y), "r"(piece.z), "r"(piece.w)
               : "memory");
}

__device__ static uint4 load_relaxed(const uint4 *cell) {
  uint4 piece;
  asm volatile("ld.relaxed.sys.global.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(piece.x), "=r"(piece.y), "=r"(piece.z), "=r"(piece.w)
               : "l"(cell)
               : "memory");
  return piece;
}

__device__ static void fence_system() {
  asm volatile("fence.acq_rel.sys;" ::: "memory");
}

__device__ static uint64_t now_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ static uint32_t not_empty(uint32_t word) {
  return word == EMPTY ? OTHER_NANS : word;
}

__device__ static void receive(uint4 (&pieces)[PEER_MAX_RANKS], const peer_links &links, int turn,
                               int at) {
  const peer_inbox *inbox = links.inboxes[links.rank];
  uint64_t started_ns = now_ns();
  for (int polls = 1;; polls++) {
    bool complete = true;
#pragma unroll
    for (int rank = 0; rank < PEER_MAX_RANKS; rank++)
      if (rank < links.rank_count && rank != links.rank)
        pieces[rank] = load_relaxed(&inbox->cells[turn][rank][at]);
#pragma unroll
    for (uint4 piece : pieces)
      complete &= piece.x != EMPTY && piece.y != EMPTY && piece.z != EMPTY && piece.w != EMPTY;
    if (complete) return;
    if (polls == POLLS_PER_CHECK) {
      if (*(const volatile unsigned *)links.aborted || now_ns() - started_ns > links.patience_ns)
        return;
      polls = 0;
    }
  }
}

// In rank order, so that every rank gets the same bits.
template <typename T>
__device__ static uint4 add_up(uint4 residual, const uint4 (&pieces)[PEER_MAX_RANKS]) {
  auto add_word = [&](uint32_t uint4::*word) {
    float2 sum = unpack<T>(residual.*word);
#pragma unroll
    for (const uint4 &piece : pieces) {
      float2 term = unpack<T>(piece.*word);
      sum = {sum.x + term.x, sum.y + term.y};
    }
    return pack<T>(sum.x, sum.y);
  };
  return {add_word(&uint4::x), add_word(&uint4::y), add_word(&uint4::z), add_word(&uint4::w)};
}

template <typename T>
__global__ static void reduce_kernel(const __grid_constant__ peer_links links, uint4 *residual,
                                     const uint4 *terms, int piece_count) {
  // On a shared GPU, blocks that start early behind this kernel could fill every SM, and starve the
  // rank that it waits for.
  if (!links.shares_gpu) release_next();
  await_previous();
  peer_inbox *inbox = links.inboxes[links.rank];
  int at = blockIdx.x * PEER_THREADS + threadIdx.x, turn = inbox->turns[blockIdx.x] % 2;
  if (at < piece_count) {
    uint4 own = terms[at], old = residual[at], pieces[PEER_MAX_RANKS];
    own = {not_empty(own.x), not_empty(own.y), not_empty(own.z), not_empty(own.w)};
    fence_system();
#pragma unroll
    for (int rank = 0; rank < PEER_MAX_RANKS; rank++) {
      pieces[rank] = rank == links.rank ? own : uint4{};
      if (rank < links.rank_count && rank != links.rank)
        store_relaxed(&links.inboxes[rank]->cells[turn][links.rank][at], own);
    }
    receive(pieces, links, turn, at);
    release_next();
    fence_system();
    residual[at] = add_up<T>(old, pieces);
    for (int rank = 0; rank < links.rank_count; rank++)
      if (rank != links.rank)
        store_relaxed(&inbox->cells[turn][rank][at], {EMPTY, EMPTY, EMPTY, EMPTY});
  }
  __syncthreads();
  if (threadIdx.x == 0) inbox->turns[blockIdx.x] = turn + 1;
}

void peer_reduce_into(cuda_device *cuda, const peer_links *links, void *residual, const void *terms,
                      size_t count) {
  int pieces = count / PIECE;
  WITH_ACTIVATION_TYPE(cuda, launch<reduce_kernel<T>>(cuda, CEIL_DIV(pieces, PEER_THREADS),
                                                      PEER_THREADS, 0, *links, (uint4 *)residual,
                                                      (const uint4 *)terms, pieces));
}
