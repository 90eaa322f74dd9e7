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

__device__ inline uint4 widen_cells(uint2 cells) {
  auto widen = [](uint32_t two) {
    __half2_raw pair = __nv_cvt_fp8x2_to_halfraw2(two, __NV_E4M3);
    return reinterpret_cast<uint32_t &>(pair);
  };
  return {widen(cells.x), widen(cells.x >> 16), widen(cells.y), widen(cells.y >> 16)};
}

// Writes a piece to the cache, and returns it as a tile would get it from there.
template <typename T, typename Cell>
__device__ uint4 store_piece(Cell *to, const T *from, float scale) {
  if constexpr (IS_NARROW<Cell>) {
    alignas(uint2) Cell cells[PIECE];
    for (int i = 0; i < PIECE; i++) cells[i] = Cell((float)from[i] / scale);
    return widen_cells(*(uint2 *)to = *(uint2 *)cells);
  } else {
    return *(uint4 *)to = *(const uint4 *)from;
  }
}

// Keys or values in shared memory, as panels of 64 channels. A row's pieces are permuted by its
// index, so that eight rows meet all banks; Hopper's tensor cores know this as the 128-byte
// swizzle.
template <typename Cell, int HEAD, int ROWS> struct tile {
  static constexpr int PANEL = 64, PANEL_PIECES = PANEL / PIECE;
  static constexpr int LANES_PER_ROW = HEAD * sizeof(Cell) / sizeof(uint4);
  wide<Cell> panels[HEAD / PANEL][ROWS][PANEL];

  __device__ wide<Cell> *at(int row, int piece) {
    return &panels[piece / PANEL_PIECES][row][(piece % PANEL_PIECES ^ row % 8) * PIECE];
  }

  // A warp starts copying a page's rows to those from `first_row` on, zeros after `real_count`.
  template <reuse REUSE>
  __device__ void copy_page(int first_row, const Cell *from, int real_count) {
#pragma unroll
    for (int i = 0; i < PAGE_TOKENS; i += WARP / LANES_PER_ROW) {
      int row = i + lane_index() / LANES_PER_ROW;
      copy_piece<REUSE>(at(row, own_piece()) + first_row * PANEL,
                        (const uint4 *)(from + row * HEAD) + lane_index() % LANES_PER_ROW,
                        row < real_count);
    }
  }

  // By the same warp, once its copies are done.
  __device__ void widen_page(int first_row) {
    constexpr int ROW_STEP = WARP / LANES_PER_ROW, COUNT = PAGE_TOKENS / ROW_STEP;
    if constexpr (IS_NARROW<Cell>) {
      auto place = [&](int i, int other) {
        return at(i * ROW_STEP + lane_index() / LANES_PER_ROW, own_piece() ^ other) +
               first_row * PANEL;
      };
      uint2 cells[COUNT][2];
#pragma unroll
      for (int i = 0; i < 2 * COUNT; i++)
        cells[i / 2][i % 2] = ((const uint2 *)place(i / 2, 0))[(own_piece() ^ i) % 2];
#pragma unroll
      for (int i = 0; i < 2 * COUNT; i++)
        *(uint4 *)place(i / 2, i % 2) = widen_cells(cells[i / 2][i % 2]);
    }
  }

private:
  // Narrow cells land in one of the two pieces that they widen into, so that the lanes meet all
  // banks.
  __device__ static int own_piece() {
    int index = lane_index() % LANES_PER_ROW;
    return IS_NARROW<Cell> ? 2 * index + index / 4 : index;
  }
};

template <typename Cell, int HEAD, int ROWS> struct kv_tile {
  tile<Cell, HEAD, ROWS> keys, values;
};
