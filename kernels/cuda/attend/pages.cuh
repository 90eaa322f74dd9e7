// One warp's pass over pages of the cache, for a few queries. The page is the tensor cores' first
// operand, of 16 rows, so that as few as eight queries fill the second.
#pragma once

#include <float.h>

#include "kernels/cuda/attend/cache.cuh"

// A lane's share of 16 keys by 16 channels, for each run of channels. Of E4M3 it has four in a row.
template <typename Cell, int HEAD>
__device__ void visit_keys(tile<Cell, HEAD, PAGE_TOKENS> &keys, auto visit) {
#pragma unroll
  for (int k = 0; k < HEAD / 16; k++) {
    uint32_t cells[4];
    load_matrices(cells, keys.at(lane_index() % 16, 2 * k + lane_index() / 16));
    visit(k, cells);
  }
}

template <int HEAD> __device__ void visit_keys(narrow_page<HEAD> &keys, auto visit) {
#pragma unroll
  for (int k = 0; k < HEAD / 16; k += 2) {
    uint32_t cells[4];
    load_matrices(cells, keys.at(lane_index() % 16, k + lane_index() / 16));
    for (int i = 0; i < 2; i++) {
      uint32_t upper = cells[2 * i], lower = cells[2 * i + 1];
      uint32_t pairs[4] = {widen_cells(upper), widen_cells(lower), widen_cells(upper >> 16),
                           widen_cells(lower >> 16)};
      visit(k + i, pairs);
    }
  }
}

// The same of 16 channels by 16 values. Of E4M3, a lane's two rows are neighbouring channels.
template <typename Cell, int HEAD>
__device__ void visit_values(tile<Cell, HEAD, PAGE_TOKENS> &values, auto visit) {
  int row = lane_index() / 16 * 8 + lane_index() % 8;
#pragma unroll
  for (int k = 0; k < HEAD / 16; k++) {
    uint32_t cells[4];
    load_matrices_transposed(cells, values.at(row, 2 * k + lane_index() / 8 % 2));
    visit(k, cells);
  }
}

template <int HEAD> __device__ void visit_values(narrow_page<HEAD> &values, auto visit) {
#pragma unroll
  for (int k = 0; k < HEAD / 16; k += 2) {
    uint32_t cells[4];
    load_matrices_transposed(cells, values.at(lane_index() % 16, k + lane_index() / 16));
    for (uint32_t &word : cells) word = __byte_perm(word, 0, 0x3120);
    for (int i = 0; i < 2; i++) {
      uint32_t early = cells[2 * i], late = cells[2 * i + 1];
      uint32_t pairs[4] = {widen_cells(early), widen_cells(early >> 16), widen_cells(late),
                           widen_cells(late >> 16)};
      visit(k + i, pairs);
    }
  }
}

// Eight queries and their softmax so far. A lane holds a part of query lane / 4, and gathers for
// the two from 2 * (lane % 4) on.
template <typename Cell, int HEAD> struct eight_queries {
  uint32_t fragments[HEAD / 16][2];
  float weighted[HEAD / 16][4] = {}; // Values times exp2(score - level).
  float level[2] = {-FLT_MAX, -FLT_MAX};
  float sum[2] = {}; // This lane's share of the weights.
  sight sights[2];

  template <typename T> __device__ void load(const T *query) {
#pragma unroll
    for (int k = 0; k < HEAD / 16; k++)
      for (int i = 0; i < 2; i++) {
        int word = IS_NARROW<Cell> ? lane_index() % 4 * 2 + i : 4 * i + lane_index() % 4;
        fragments[k][i] = convert_pair<wide<Cell>, T>(((const uint32_t *)query)[8 * k + word]);
      }
  }

  // Of weighted[k][i].
  __device__ static int channel(int k, int i) {
    return 16 * k + (IS_NARROW<Cell> ? lane_index() / 4 * 2 + i / 2 : i / 2 * 8 + lane_index() / 4);
  }

  // Turns the scores of the keys from `position` on into the second operand of their values.
  __device__ void weigh(uint32_t (&weights)[2], float (&scores)[4], int position) {
    // A level rises only once a score is so far above it, which keeps the weights within fp16.
    constexpr float SLACK = 8;
    bool rises = false;
    for (int i = 0; i < 4; i++) {
      int at = position + i / 2 * 8 + lane_index() / 4;
      if (at < sights[i % 2].first || at > sights[i % 2].last) scores[i] = -INFINITY;
      rises |= scores[i] > level[i % 2] + SLACK;
    }
    if (__any_sync(~0U, rises))
      for (int i = 0; i < 2; i++) raise_level(i, column_max(fmaxf(scores[i], scores[2 + i])));
    for (int half = 0; half < 2; half++) {
      uint32_t pair = pack<wide<Cell>>(quick_exp2(scores[2 * half] - level[0]),
                                       quick_exp2(scores[2 * half + 1] - level[1]));
      float2 rounded = unpack<wide<Cell>>(pair);
      sum[0] += rounded.x, sum[1] += rounded.y;
      weights[half] = transpose_matrix(pair);
    }
  }

private:
  __device__ void raise_level(int i, float score) {
    float higher = fmaxf(level[i], score), shrink = quick_exp2(level[i] - higher);
    level[i] = higher;
    sum[i] *= shrink;
#pragma unroll
    for (int k = 0; k < HEAD / 16; k++) weighted[k][i] *= shrink, weighted[k][2 + i] *= shrink;
  }
};

// The page starts at `position`. Values that no query sees must be finite. Products times `scale`
// are exponents of two.
template <typename Cell, int HEAD, int EIGHTS>
__device__ void attend_page(eight_queries<Cell, HEAD> (&queries)[EIGHTS], kv_page<Cell, HEAD> &page,
                            int position, float scale) {
  using T = wide<Cell>;
  float products[EIGHTS][2][4] = {}; // In two chains, which wait for each other less.
  visit_keys(page.keys, [&](int k, const uint32_t(&keys)[4]) {
    for (int e = 0; e < EIGHTS; e++)
      multiply_tiles<T>(products[e][k % 2], keys, queries[e].fragments[k][0],
                        queries[e].fragments[k][1]);
  });
  uint32_t weights[EIGHTS][2];
#pragma unroll
  for (int e = 0; e < EIGHTS; e++) {
    float scores[4];
    for (int i = 0; i < 4; i++) scores[i] = (products[e][0][i] + products[e][1][i]) * scale;
    queries[e].weigh(weights[e], scores, position);
  }
  visit_values(page.values, [&](int k, const uint32_t(&values)[4]) {
    for (int e = 0; e < EIGHTS; e++)
      multiply_tiles<T>(queries[e].weighted[k], values, weights[e][0], weights[e][1]);
  });
}
