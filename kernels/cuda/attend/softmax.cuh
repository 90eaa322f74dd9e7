// Rotating a head, and one warp's pass over a tile of keys for the queries of a prompt.
#pragma once

#include <float.h>

#include "kernels/cuda/attend/cache.cuh"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"

// Scores times this are exponents of two.
__device__ inline float score_scale(int head_size) {
  return LOG2_E * rsqrtf((float)head_size);
}

// A warp normalises and rotates one head, WIDTH channels to a load, and multiplies it by `factor`.
// `to` may be `from`.
template <int WIDTH, typename T>
__device__ void rotate_head(T *to, const T *from, int size, const attention &op,
                            const void *norm_weights, const rotation *rotations, float factor) {
  struct alignas(WIDTH * sizeof(T)) channels {
    T values[WIDTH];
  };
  const T *norm = (const T *)norm_weights;
  if (norm || op.norms_rotated) {
    float squares = 0;
    for (int i = lane_index(); i < size; i += WARP) squares += (float)from[i] * (float)from[i];
    // Every turn stretches its pair alike.
    if (op.norms_rotated)
      squares *= rotations->cos * rotations->cos + rotations->sin * rotations->sin;
    factor *= rsqrtf(warp_sum(squares) / size + op.norm_epsilon);
    __syncwarp();
  }
  // The channels that do not turn are paired too, and take a turn of zero.
  int half = size / 2, turning = half - op.unrotated_size / 2;
  auto turn_pair = [&](T &low, T &high, int low_at, int high_at, int pair) {
    float x = (float)low * factor, y = (float)high * factor;
    if (norm) x *= (float)norm[low_at], y *= (float)norm[high_at];
    rotation turn = pair < turning ? rotations[pair] : rotation{1, 0};
    low = T(x * turn.cos - y * turn.sin), high = T(y * turn.cos + x * turn.sin);
  };
  for (int at = WIDTH * lane_index(); !op.rotates_neighbours && at < half; at += WIDTH * WARP) {
    bool turns = at < turning;
    int low_at = turns ? at : at + turning, high_at = at + (turns ? turning : half);
    channels lows = *(const channels *)(from + low_at), highs = *(const channels *)(from + high_at);
    for (int i = 0; i < WIDTH; i++)
      turn_pair(lows.values[i], highs.values[i], low_at + i, high_at + i, at + i);
    *(channels *)(to + low_at) = lows;
    *(channels *)(to + high_at) = highs;
  }
#pragma unroll 1
  for (int at = 2 * lane_index(); op.rotates_neighbours && at < size; at += 2 * WARP) {
    to[at] = from[at], to[at + 1] = from[at + 1];
    turn_pair(to[at], to[at + 1], at, at + 1, at / 2);
  }
}

// A warp's 16 queries and their softmax so far. A lane has parts of rows lane / 4 and lane / 4 + 8.
template <int HEAD> struct queries {
  uint32_t fragments[HEAD / 16][4];
  float weighted[HEAD / 8][4]; // Values times exp2(score - max).
  float scale;                 // Of the scores, to exponents of two.
  float max[2];
  float sum[2];          // This lane's share of the weights.
  int first[2], last[2]; // The positions that each row sees.

  // Takes this lane's two rows, and starts with no keys seen.
  template <typename Cell, typename T>
  __device__ void load(const T *upper, const T *lower, float key_scale) {
#pragma unroll
    for (int k = 0; k < HEAD / 16; k++)
      for (int i = 0; i < 4; i++)
        fragments[k][i] = convert_pair<wide<Cell>, T>(
            ((const uint32_t *)(i % 2 ? lower : upper))[8 * k + i / 2 * 4 + lane_index() % 4]);
    scale = score_scale(HEAD) * key_scale;
#pragma unroll
    for (int n = 0; n < HEAD / 8; n++)
      for (int i = 0; i < 4; i++) weighted[n][i] = 0;
    max[0] = max[1] = -FLT_MAX;
    sum[0] = sum[1] = 0;
  }
};

// Turns the scores of the keys from `position` on into weights, and rescales what the queries have
// gathered to their new maximum. `masked` may be false if every query sees every key.
template <typename T, int HEAD, int KEYS>
__device__ void weigh_scores(queries<HEAD> &q, float (&scores)[KEYS / 8][4],
                             uint32_t (&weights)[KEYS / 16][4], int position, bool masked) {
  if (masked) {
#pragma unroll
    for (int n = 0; n < KEYS / 8; n++)
      for (int i = 0; i < 4; i++) {
        int at = position + 8 * n + lane_index() % 4 * 2 + i % 2;
        if (at < q.first[i / 2] || at > q.last[i / 2]) scores[n][i] = -INFINITY;
      }
  }
  float scale = q.scale;
#pragma unroll
  for (int r = 0; r < 2; r++) {
    float max = -INFINITY;
#pragma unroll
    for (int n = 0; n < KEYS / 8; n++)
      max = fmaxf(max, fmaxf(scores[n][2 * r], scores[n][2 * r + 1]));
    max = fmaxf(q.max[r], row_max(max) * scale);
    float shrink = quick_exp2(q.max[r] - max);
    q.max[r] = max;
    q.sum[r] *= shrink;
#pragma unroll
    for (int n = 0; n < HEAD / 8; n++)
      for (int i = 2 * r; i < 2 * r + 2; i++) q.weighted[n][i] *= shrink;
#pragma unroll
    for (int n = 0; n < KEYS / 8; n++) {
      float left = quick_exp2(fmaf(scores[n][2 * r], scale, -max));
      float right = quick_exp2(fmaf(scores[n][2 * r + 1], scale, -max));
      q.sum[r] += left + right;
      weights[n / 2][n % 2 * 2 + r] = pack<T>(left, right);
    }
  }
}

// A warp attends to a tile that starts at `position`. Values that no query sees must be finite.
template <typename Cell, int HEAD, int KEYS>
__device__ void attend_tile(queries<HEAD> &q, kv_tile<Cell, HEAD, KEYS> &kv, int position,
                            bool masked) {
  using T = wide<Cell>;
  int lane = lane_index();
  float scores[KEYS / 8][4] = {};
  uint32_t b[4], weights[KEYS / 16][4];
#pragma unroll
  for (int k = 0; k < HEAD / 16; k++)
#pragma unroll
    for (int n = 0; n < KEYS / 8; n += 2) {
      load_matrices(b, kv.keys.at(8 * n + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
      multiply_tiles<T>(scores[n], q.fragments[k], b[0], b[1]);
      multiply_tiles<T>(scores[n + 1], q.fragments[k], b[2], b[3]);
    }
  weigh_scores<T, HEAD, KEYS>(q, scores, weights, position, masked);
#pragma unroll
  for (int k = 0; k < KEYS / 16; k++)
#pragma unroll
    for (int n = 0; n < HEAD / 8; n += 2) {
      load_matrices_transposed(b, kv.values.at(16 * k + lane % 16, n + lane / 16));
      multiply_tiles<T>(q.weighted[n], weights[k], b[0], b[1]);
      multiply_tiles<T>(q.weighted[n + 1], weights[k], b[2], b[3]);
    }
}
