// An RMS norm by a whole block, whose threads take turns over a row, two 16-byte pieces at a time.
#pragma once

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"

struct alignas(16) piece {
  uint32_t pairs[PIECE / 2];
};

// While weights stream a load takes microseconds, so a thread loads what it needs for its first
// HELD turns at once, and keeps it. A row that is NULL, and what lies beyond its end, are zeros.
template <int HELD> struct held_row {
  const piece *row;
  int size;
  piece held[HELD][2];

  __device__ held_row(const void *row, int size) : row((const piece *)row), size(size) {
#pragma unroll
    for (int turn = 0; turn < HELD; turn++)
      for (int i = 0; i < 2; i++) held[turn][i] = load(turn, i);
  }

  __device__ static int column(int turn) {
    return (turn * blockDim.x + threadIdx.x) * 2 * PIECE;
  }
  __device__ piece at(int turn, int i) const {
    return turn < HELD ? held[turn][i] : load(turn, i);
  }
  // Calls `visit` with each of the thread's turns that starts before the column `end`.
  __device__ static void for_each_turn(int end, auto visit) {
#pragma unroll
    for (int turn = 0; turn < HELD; turn++)
      if (column(turn) < end) visit(turn);
#pragma unroll 1
    for (int turn = HELD; column(turn) < end; turn++) {
      __builtin_assume(turn >= HELD);
      visit(turn);
    }
  }

private:
  __device__ piece load(int turn, int i) const {
    return row && column(turn) + i * PIECE < size ? row[column(turn) / PIECE + i] : piece{};
  }
};

// A norm's weights need not wait for the previous kernel.
using norm_weights = held_row<1>;

// `out` may be `in`.
template <typename T>
__device__ void norm_row(piece *out, const piece *in, const norm_weights &norm, float epsilon,
                         float factor = 1) {
  held_row<1> row(in, norm.size);
  float squares = 0;
  row.for_each_turn(row.size, [&](int turn) {
    for (int i = 0; i < 2; i++)
      for (uint32_t pair : row.at(turn, i).pairs) squares = add_squares<T>(squares, pair);
  });
  float scale = factor * rsqrtf(block_sum(squares) / row.size + epsilon);
  row.for_each_turn(row.size, [&](int turn) {
    for (int i = 0; i < 2; i++) {
      piece values = row.at(turn, i), weights = norm.at(turn, i);
      for (int p = 0; p < PIECE / 2; p++) {
        float2 x = unpack<T>(values.pairs[p]), w = unpack<T>(weights.pairs[p]);
        values.pairs[p] = pack<T>(x.x * scale * w.x, x.y * scale * w.y);
      }
      if (row.column(turn) + i * PIECE < row.size) out[row.column(turn) / PIECE + i] = values;
    }
  });
}
