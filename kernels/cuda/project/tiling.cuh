// How a projection of many tokens is cut into tiles, and those dealt to the blocks.
//
// A tile is 128 rows by some tokens, and a block takes one after another. The two blocks of a
// cluster take neighbouring rows, and share the copies of their inputs. Where tiles are too few to
// fill the card, the blocks of a cluster split one tile's columns instead.
#pragma once

#include "kernels/cuda/project/ring.cuh"

constexpr int TILE_BANDS = 8, CONSUMERS = TILE_BANDS * WARP, THREADS = CONSUMERS + 4 * WARP;
constexpr int MIN_TOKENS = 32, MAX_TOKENS = 256, MAX_SPLIT = 8;

constexpr int next_length(int tokens) {
  return tokens + MIN(tokens, 64);
}

// Two blocks of the shortest tiles fit in an SM, so that one starts to load while the other ends.
constexpr __host__ __device__ int blocks_per_sm(int tokens) {
  return tokens == MIN_TOKENS ? 2 : 1;
}

struct tile : band_tile {
  int token_tile;
};

// The grid is [cluster][block], and a cluster has `split` or `sharers` blocks.
struct tiling {
  int tokens, split, sharers;
  int row_tile_count, token_tile_count; // For a cluster, sharers' tiles count as one.

  __host__ __device__ int tile_count() const {
    return row_tile_count * token_tile_count;
  }

  // The rows are swept with so few tokens at a time that those stay in L2.
  __device__ tile at(int index, const bands &bands, int stage_units) const {
    constexpr int SWEEP = 8;
    int first = index / (row_tile_count * SWEEP) * SWEEP;
    int count = min(SWEEP, token_tile_count - first);
    index -= first * row_tile_count;
    int part = blockIdx.x % split, sharer = blockIdx.x / split;
    int stage_count = CEIL_DIV(bands.unit_count, stage_units);
    return {{(index / count * sharers + sharer) * TILE_BANDS,
             stage_count * part / split * stage_units,
             min(stage_count * (part + 1) / split * stage_units, bands.unit_count)},
            first + index % count};
  }
};

// A cluster lies within one group of SMs, and cards differ in how those are grouped. Where SMs hold
// two blocks, those of clusters can count on three places in four.
template <auto WIDEST_KERNEL> int clusters_at_once(const cuda_device *cuda, tiling tiling) {
  static int counts[MAX_SPLIT + 1];
  int blocks = cuda->sm_count * blocks_per_sm(tiling.tokens);
  if (tiling.split == 1) return blocks / tiling.sharers;
  if (blocks > cuda->sm_count) return blocks * 3 / 4 / tiling.split;
  if (!counts[tiling.split]) {
    cudaLaunchAttribute cluster = cluster_of(tiling.split);
    cudaLaunchConfig_t config = {
        .gridDim = dim3(tiling.split), .blockDim = THREADS, .attrs = &cluster, .numAttrs = 1};
    CUDA_CHECK(cudaOccupancyMaxActiveClusters(&counts[tiling.split], WIDEST_KERNEL, &config));
  }
  return counts[tiling.split];
}

// As measured on an H100.
inline int tile_ns(tiling tiling, int unit_count) {
  int unit_ns = MAX(330 + tiling.tokens, 200 + 2 * tiling.tokens);
  if (blocks_per_sm(tiling.tokens) > 1) unit_ns = 550;
  int finish_ns = 10 * tiling.tokens + (tiling.split > 1 ? 1000 + 12 * tiling.tokens : 0);
  return CEIL_DIV(unit_count, tiling.split) * unit_ns + finish_ns;
}

// The one whose busiest block ends first.
template <auto WIDEST_KERNEL>
tiling choose_tiling(const cuda_device *cuda, const bands &bands, int token_count) {
  constexpr int LEAST_PART_UNITS = 4, LEAST_SHARED_TOKENS = 128;
  tiling best = {};
  int64_t best_ns = INT64_MAX;
  for (int tokens = token_count > MIN_TOKENS ? next_length(MIN_TOKENS) : MIN_TOKENS;
       tokens <= MAX_TOKENS; tokens = next_length(tokens)) {
    for (int split = 1; split <= MIN(MAX_SPLIT, CEIL_DIV(bands.unit_count, LEAST_PART_UNITS));
         split++) {
      int sharers = split == 1 && tokens >= LEAST_SHARED_TOKENS ? 2 : 1;
      tiling tiling = {tokens, split, sharers, CEIL_DIV(bands.count, sharers * TILE_BANDS),
                       CEIL_DIV(token_count, tokens)};
      int at_once = clusters_at_once<WIDEST_KERNEL>(cuda, tiling);
      if (split > 1 && tiling.tile_count() > at_once) break;
      int64_t ns =
          (int64_t)CEIL_DIV(tiling.tile_count(), at_once) * tile_ns(tiling, bands.unit_count);
      if (ns < best_ns) best = tiling, best_ns = ns;
    }
    if (tokens >= token_count) break;
  }
  return best;
}
