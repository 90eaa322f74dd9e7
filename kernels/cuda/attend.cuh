// What the attention kernels share: rotating a head, and one warp's pass over a tile of keys.
#pragma once

#include <float.h>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"

// Scores times this are exponents of two.
__device__ inline float score_scale(int head_size) {
  return 1.44269504F * rsqrtf((float)head_size);
}

// A warp normalises and rotates one head. `to` may be `from`.
template <typename T>
__device__ void rotate_head(T *to, const T *from, int head_size, const void *norm_weights,
                            float epsilon, const rotation *rotations) {
  const T *norm = (const T *)norm_weights;
  float scale = 1;
  if (norm) {
    float squares = 0;
    for (int i = lane_index(); i < head_size; i += WARP) squares += (float)from[i] * (float)from[i];
    scale = rsqrtf(warp_sum(squares) / head_size + epsilon);
    __syncwarp();
  }
  int half = head_size / 2;
  for (int i = lane_index(); i < half; i += WARP) {
    float low = from[i], high = from[half + i];
    if (norm) low *= scale * (float)norm[i], high *= scale * (float)norm[half + i];
    rotation turn = rotations[i];
    to[i] = T(low * turn.cos - high * turn.sin);
    to[half + i] = T(high * turn.cos + low * turn.sin);
  }
}

// A warp's 16 queries and their softmax so far. A lane has parts of rows lane / 4 and lane / 4 + 8.
template <int HEAD> struct queries {
  uint32_t fragments[HEAD / 16][4];
  float weighted[HEAD / 8][4]; // Values times exp2(score - max).
  float max[2];
  float sum[2];          // This lane's share of the weights.
  int first[2], last[2]; // The positions that each row sees.
};

// Takes the queries from a padded tile in shared memory, and starts with no keys seen.
template <typename T, int HEAD> __device__ void load_queries(queries<HEAD> &q, const T *tile) {
  const T *row = tile + lane_index() % 16 * padded(HEAD) + lane_index() / 16 * PIECE;
#pragma unroll
  for (int k = 0; k < HEAD / 16; k++) load_matrices(q.fragments[k], row + 16 * k);
#pragma unroll
  for (int n = 0; n < HEAD / 8; n++)
    for (int i = 0; i < 4; i++) q.weighted[n][i] = 0;
  q.max[0] = q.max[1] = -FLT_MAX;
  q.sum[0] = q.sum[1] = 0;
}

// Turns scores into weights, and rescales what the queries have gathered to their new maximum.
template <int HEAD, int KEYS>
__device__ void update_softmax(queries<HEAD> &q, float (&scores)[KEYS / 8][4]) {
  float scale = score_scale(HEAD);
#pragma unroll
  for (int r = 0; r < 2; r++) {
    float max = -INFINITY;
#pragma unroll
    for (int n = 0; n < KEYS / 8; n++)
      max = fmaxf(max, fmaxf(scores[n][2 * r], scores[n][2 * r + 1]));
    max = fmaxf(q.max[r], row_max(max) * scale);
    float shrink = exp2f(q.max[r] - max);
    q.max[r] = max;
    q.sum[r] *= shrink;
#pragma unroll
    for (int n = 0; n < HEAD / 8; n++)
      for (int i = 2 * r; i < 2 * r + 2; i++) q.weighted[n][i] *= shrink;
#pragma unroll
    for (int n = 0; n < KEYS / 8; n++)
      for (int i = 2 * r; i < 2 * r + 2; i++) {
        scores[n][i] = exp2f(fmaf(scores[n][i], scale, -max));
        q.sum[r] += scores[n][i];
      }
  }
}

// Attends to KEYS keys and values from `position` on, in padded tiles in shared memory. Values that
// no query sees must still be finite. `masked` may be false if every query sees every key.
template <typename T, int HEAD, int KEYS>
__device__ void attend_tile(queries<HEAD> &q, const T *keys, const T *values, int position,
                            bool masked) {
  int lane = lane_index();
  float scores[KEYS / 8][4] = {};
  uint32_t b[4];
  keys += (lane / 16 * 8 + lane % 8) * padded(HEAD) + lane / 8 % 2 * PIECE;
#pragma unroll
  for (int k = 0; k < HEAD / 16; k++)
#pragma unroll
    for (int n = 0; n < KEYS / 8; n += 2) {
      load_matrices(b, keys + 8 * n * padded(HEAD) + 16 * k);
      multiply_tiles<T>(scores[n], q.fragments[k], b[0], b[1]);
      multiply_tiles<T>(scores[n + 1], q.fragments[k], b[2], b[3]);
    }
  if (masked) {
#pragma unroll
    for (int n = 0; n < KEYS / 8; n++)
      for (int i = 0; i < 4; i++) {
        int at = position + 8 * n + lane % 4 * 2 + i % 2;
        if (at < q.first[i / 2] || at > q.last[i / 2]) scores[n][i] = -INFINITY;
      }
  }
  update_softmax<HEAD, KEYS>(q, scores);

  values += lane % 16 * padded(HEAD) + lane / 16 * PIECE;
#pragma unroll
  for (int k = 0; k < KEYS / 16; k++) {
    const float(&left)[4] = scores[2 * k], (&right)[4] = scores[2 * k + 1];
    uint32_t weights[4] = {pack<T>(left[0], left[1]), pack<T>(left[2], left[3]),
                           pack<T>(right[0], right[1]), pack<T>(right[2], right[3])};
#pragma unroll
    for (int n = 0; n < HEAD / 8; n += 2) {
      load_matrices_transposed(b, values + 16 * k * padded(HEAD) + 8 * n);
      multiply_tiles<T>(q.weighted[n], weights, b[0], b[1]);
      multiply_tiles<T>(q.weighted[n + 1], weights, b[2], b[3]);
    }
  }
}

// A warp starts copying ROWS contiguous rows into a padded tile. Row i is zeros unless
// i % PAGE_TOKENS is below `real_count`, so a page's keys and values can come in one call.
template <typename T, int HEAD, int ROWS, reuse REUSE>
__device__ void copy_page_rows(T *tile, const T *from, int real_count) {
  constexpr int LANES_PER_ROW = HEAD / PIECE;
  int first_row = lane_index() / LANES_PER_ROW, offset = lane_index() % LANES_PER_ROW * PIECE;
#pragma unroll
  for (int i = 0; i < ROWS; i += WARP / LANES_PER_ROW)
    copy_piece<REUSE>(tile + (first_row + i) * padded(HEAD) + offset,
                      from + (first_row + i) * HEAD + offset,
                      first_row + i % PAGE_TOKENS < real_count);
}
