// Each rank pushes its words into cells of every peer's inbox, and takes its peers' words out of
// its own. A cell that is not empty is its own flag, so a sum is one trip over the link, unfenced.
//
// In the PTX memory model, every access to a cell is a relaxed 64-bit operation at system scope. It
// is thus single-copy atomic, and a taken word publishes no other memory. What is left to show is
// that a put meets an empty cell:
// - A take is one read-modify-write that leaves the cell empty. Nothing comes between its read and
//   its write in coherence order, so the next put follows both.
// - A block alternates between two turns of cells, and a word always belongs to the same block. It
//   puts for exchange n + 2 only once it has taken n + 1, which its peer has put only after the
//   kernel that took n had ended. So a take of n cannot read the word of n + 2.
// - A take starts only once a load has seen the word, so no put races with it. Over PCIe, a GPU's
//   atomics are not promised to be atomic against another's stores.
#include "collective/peer_kernel.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"

constexpr int THREADS = 256, POLLS_PER_CHECK = 1024;
constexpr uint64_t EMPTY = ~0ULL;           // Four NaNs in bf16 and in fp16,
constexpr uint64_t OTHER_NANS = EMPTY >> 1; // and what a sum sends in their place.

__device__ static void put(uint64_t *cell, uint64_t word) {
  asm volatile("st.relaxed.sys.global.b64 [%0], %1;" ::"l"(cell), "l"(word) : "memory");
}

__device__ static uint64_t take(uint64_t *cell) {
  uint64_t word;
  asm volatile("ld.relaxed.sys.global.b64 %0, [%1];" : "=l"(word) : "l"(cell) : "memory");
  if (word == EMPTY) return word;
  asm volatile("atom.relaxed.sys.global.exch.b64 %0, [%1], %2;"
               : "=l"(word)
               : "l"(cell), "l"(EMPTY)
               : "memory");
  return word;
}

__device__ static uint64_t now_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// Polls until `is_done`, or until patience has run out.
template <typename Poll> __device__ static void spin(peer_patience *patience, Poll is_done) {
  uint64_t started_ns = 0;
  for (unsigned polls = 1; !is_done(); polls++) {
    if (polls % POLLS_PER_CHECK) continue;
    if (!started_ns) started_ns = now_ns();
    if (now_ns() - started_ns > patience->limit_ns) patience->has_run_out = true;
    if (patience->has_run_out) return;
  }
}

// On a shared GPU, the blocks that a release lets in could take the room that a peer needs to get
// this far. So a block releases only once its twins on the other ranks are running.
__device__ static void await_peers_start(const peer_links &links) {
  if (threadIdx.x == 0) {
    unsigned earlier = atomicAdd_system(&links.inboxes[links.rank]->starts[blockIdx.x], 1);
    for (int rank = 0; rank < links.rank_count; rank++) {
      const volatile unsigned *starts = &links.inboxes[rank]->starts[blockIdx.x];
      if (rank != links.rank) spin(links.patience, [&] { return *starts != earlier; });
    }
  }
  __syncthreads();
}

using words_by_rank = uint64_t[PEER_MAX_RANKS];

// Sends word_at(at) to every peer, and calls use(at, words, await_words), for each `at` below
// `count`. After await_words() the words are each rank's, and zero for ranks that do not exist.
template <typename Read, typename Use>
__device__ static void exchange(const peer_links &links, int count, Read word_at, Use use) {
  peer_inbox *inbox = links.inboxes[links.rank];
  if (links.shares_gpus) await_peers_start(links);
  release_next();
  await_previous();
  int turn = inbox->turns[blockIdx.x] % 2;
  int first = blockIdx.x * THREADS + threadIdx.x, stride = gridDim.x * THREADS;
  auto cell = [&](peer_inbox *receiver, int sender, int at) {
    return &receiver->cells[turn][sender * links.sender_cells + at];
  };
  auto is_peer = [&](int rank) { return rank < links.rank_count && rank != links.rank; };

  for (int at = first; at < count; at += stride) {
    uint64_t own = word_at(at);
#pragma unroll
    for (int rank = 0; rank < PEER_MAX_RANKS; rank++)
      if (is_peer(rank)) put(cell(links.inboxes[rank], links.rank, at), own);
  }
  for (int at = first; at < count; at += stride) {
    words_by_rank words;
#pragma unroll
    for (int rank = 0; rank < PEER_MAX_RANKS; rank++)
      words[rank] = is_peer(rank) ? EMPTY : rank == links.rank ? word_at(at) : 0;
    use(at, words, [&] {
      spin(links.patience, [&] {
#pragma unroll
        for (int rank = 0; rank < PEER_MAX_RANKS; rank++)
          if (is_peer(rank) && words[rank] == EMPTY) words[rank] = take(cell(inbox, rank, at));
        bool has_all = true;
#pragma unroll
        for (uint64_t word : words) has_all &= word != EMPTY;
        return has_all;
      });
    });
  }
  __syncthreads();
  if (threadIdx.x == 0) inbox->turns[blockIdx.x] = turn + 1;
}

// In rank order, so that every rank gets the same bits.
template <typename T>
__device__ static uint32_t add_up(uint32_t residual, const words_by_rank &words, int shift) {
  float2 sum = unpack<T>(residual);
#pragma unroll
  for (uint64_t word : words) {
    float2 term = unpack<T>(word >> shift);
    sum = {sum.x + term.x, sum.y + term.y};
  }
  return pack<T>(sum.x, sum.y);
}

template <typename T>
__global__ static void reduce_kernel(const __grid_constant__ peer_links links, uint2 *residual,
                                     const uint64_t *partial_sums, int count) {
  exchange(
      links, count,
      [&](int at) { return partial_sums[at] == EMPTY ? OTHER_NANS : partial_sums[at]; },
      [&](int at, const words_by_rank &words, auto await_words) {
        uint2 old = residual[at];
        await_words();
        residual[at] = {add_up<T>(old.x, words, 0), add_up<T>(old.y, words, 32)};
      });
}

// A word with a zero half is never empty, so any bits can be gathered.
__global__ static void gather_kernel(const __grid_constant__ peer_links links, uint32_t *parts,
                                     int count) {
  exchange(
      links, count, [&](int at) -> uint64_t { return parts[links.rank * count + at]; },
      [&](int at, const words_by_rank &words, auto await_words) {
        await_words();
#pragma unroll
        for (int rank = 0; rank < PEER_MAX_RANKS; rank++)
          if (rank < links.rank_count) parts[rank * count + at] = words[rank];
      });
}

static int block_count(const peer_links *links, int word_count) {
  return min(CEIL_DIV(word_count, THREADS), links->max_blocks);
}

void peer_reduce_into(cuda_device *cuda, const peer_links *links, void *residual,
                      const void *partial_sums, size_t count) {
  int words = count * sizeof(__half) / sizeof(uint64_t);
  WITH_ACTIVATION_TYPE(cuda, launch<reduce_kernel<T>>(cuda, block_count(links, words), THREADS, 0,
                                                      *links, (uint2 *)residual,
                                                      (const uint64_t *)partial_sums, words));
}

void peer_all_gather(cuda_device *cuda, const peer_links *links, void *parts, size_t bytes) {
  int words = bytes / sizeof(uint32_t);
  launch<gather_kernel>(cuda, block_count(links, words), THREADS, 0, *links, (uint32_t *)parts,
                        words);
}
