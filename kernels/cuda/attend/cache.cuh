// Keys and values on their way between the cache and shared memory. A cell of the cache is of the
// device's 16-bit type, or E4M3.
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"

// Runs the statement with T as the device's 16-bit type, and Cell as that of the cache.
#define WITH_CACHE_TYPES(cuda, op, ...)                                                            \
  WITH_ACTIVATION_TYPE(                                                                            \
      cuda,                                                                                        \
      if ((op)->kv_scales) {                                                                       \
        using Cell = __nv_fp8_e4m3;                                                                \
        __VA_ARGS__;                                                                               \
      } else {                                                                                     \
        using Cell = T;                                                                            \
        __VA_ARGS__;                                                                               \
      })

template <typename Cell> constexpr bool IS_NARROW = sizeof(Cell) == 1;

// What cells are multiplied in. One instruction widens E4M3 to fp16, and none to bf16.
template <typename Cell> using wide = std::conditional_t<IS_NARROW<Cell>, __half, Cell>;

// What a key's cells stand for multiples of, and a value's.
template <typename Cell> __device__ float2 scales_of(const attention &op) {
  return IS_NARROW<Cell> ? *(const float2 *)op.kv_scales : float2{1, 1};
}

// The two E4M3 values in the lower half.
__device__ inline uint32_t widen_cells(uint32_t cells) {
  __half2_raw pair = __nv_cvt_fp8x2_to_halfraw2(cells, __NV_E4M3);
  return reinterpret_cast<uint32_t &>(pair);
}

// And those for a pair of values times `factor`.
template <typename T> __device__ uint32_t narrow_pair(uint32_t pair, float factor) {
  float2 values = unpack<T>(pair);
  return __nv_cvt_float2_to_fp8x2({values.x * factor, values.y * factor}, __NV_SATFINITE,
                                  __NV_E4M3);
}

// Sixteen bytes of cells for these values.
template <typename Cell, typename T> __device__ uint4 cells_of(const T *values, float scale) {
  if constexpr (IS_NARROW<Cell>) {
    auto word = [&](int i) {
      uint2 pairs = ((const uint2 *)values)[i];
      return narrow_pair<T>(pairs.x, 1 / scale) | narrow_pair<T>(pairs.y, 1 / scale) << 16;
    };
    return {word(0), word(1), word(2), word(3)};
  } else {
    return *(const uint4 *)values;
  }
}

// A warp starts copying a page's rows to those of a tile from `first_row` on, zeros after
// `real_count`.
template <reuse REUSE, typename Tile, typename Cell>
__device__ void copy_page(Tile &tile, int first_row, const Cell *from, int real_count) {
  const uint4 *own = (const uint4 *)from + lane_index();
  int row = lane_index() / Tile::ROW_PIECES, piece = lane_index() % Tile::ROW_PIECES;
#pragma unroll
  for (int i = 0; i < PAGE_TOKENS; i += WARP / Tile::ROW_PIECES)
    copy_piece<REUSE>(tile.at(row + i % 8, piece, first_row + i / 8 * 8),
                      own + i * Tile::ROW_PIECES, i < real_count - row);
}

// Keys or values in shared memory, as panels of 64 channels. A row's pieces are permuted by its
// index, so that eight rows meet all banks; Hopper's tensor cores know this as the 128-byte
// swizzle.
template <typename Cell, int HEAD, int ROWS> struct tile {
  static constexpr int PANEL = 64, PANEL_PIECES = PANEL / PIECE;
  static constexpr int ROW_PIECES = HEAD * sizeof(Cell) / sizeof(uint4); // In the cache.
  wide<Cell> panels[HEAD / PANEL][ROWS][PANEL];

  // `first_row` is a multiple of eight.
  __device__ wide<Cell> *at(int row, int piece, int first_row = 0) {
    return &panels[piece / PANEL_PIECES][row][(piece % PANEL_PIECES ^ row % 8) * PIECE] +
           first_row * PANEL;
  }

  // By the warp that has copied the page. Some lanes start with the second half of their cells, so
  // that together they meet all banks.
  __device__ void widen_page(int first_row) {
    constexpr int ROW_STEP = WARP / ROW_PIECES, COUNT = PAGE_TOKENS / ROW_STEP;
    if constexpr (IS_NARROW<Cell>) {
      int row = lane_index() / ROW_PIECES, piece = lane_index() % ROW_PIECES, half = piece / 4;
      uint2 cells[2 * COUNT];
#pragma unroll
      for (int i = 0; i < 2 * COUNT; i++)
        cells[i] = ((const uint2 *)at(row + i / 2 * ROW_STEP, piece, first_row))[half ^ i % 2];
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 2 * COUNT; i++)
        *(uint4 *)at(row + i / 2 * ROW_STEP, 2 * piece + (half ^ i % 2),
                     first_row) = {widen_cells(cells[i].x), widen_cells(cells[i].x >> 16),
                                   widen_cells(cells[i].y), widen_cells(cells[i].y >> 16)};
    }
  }
};

// A page of E4M3 that only one warp reads is widened in its registers.
template <int HEAD> struct narrow_page {
  static constexpr int ROW_PIECES = HEAD / sizeof(uint4);
  uint4 pieces[PAGE_TOKENS * ROW_PIECES];

  __device__ uint4 *at(int row, int piece, int first_row = 0) {
    return &pieces[(first_row + row) * ROW_PIECES + (piece ^ row * ROW_PIECES / 8 % ROW_PIECES)];
  }
};

template <typename Tile> struct keys_and_values { Tile keys, values; };

template <typename Cell, int HEAD, int ROWS>
using kv_tile = keys_and_values<tile<Cell, HEAD, ROWS>>;
template <typename Cell, int HEAD>
using kv_page = keys_and_values<
    std::conditional_t<IS_NARROW<Cell>, narrow_page<HEAD>, tile<Cell, HEAD, PAGE_TOKENS>>>;
