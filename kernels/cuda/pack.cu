// Packs bf16 weights as they are loaded, into the same bytes as formats/packed.c. A block makes a
// band.
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/cuda.h"

struct band_values {
  const uint16_t *values;
  int row_count, columns;

  __device__ bool has(int row, int column) const {
    return row < row_count && column < columns;
  }
  __device__ uint32_t at(int row, int column) const {
    return has(row, column) ? values[(size_t)row * columns + column] : 0;
  }
};

struct stray_list {
  uint32_t items[PACKED_MAX_COLUMNS / 32];
  int count;
};

// By the warp whose index is the row's.
__device__ static int choose_lowest(band_values band) {
  __shared__ int counts[BAND_ROWS][BF16_EXPONENTS];
  int row = warp_index();
  for (int i = lane_index(); i < BF16_EXPONENTS; i += WARP) counts[row][i] = 0;
  __syncwarp();
#pragma unroll 8
  for (int column = lane_index(); column < band.columns; column += WARP)
    atomicAdd(&counts[row][bf16_exponent(band.at(row, column))], 1);
  __syncwarp();
  return packed_choose_lowest(counts[row]);
}

// By a warp. `unit` may be NULL.
__device__ static void pack_unit(uint32_t *unit, int index, band_values band, const uint8_t *lowest,
                                 stray_list &strays) {
  constexpr int WORDS = PACKED_BITS / UNIT_FRAGMENTS;
  int lane = lane_index();
  for (int fragment = 0; fragment < UNIT_FRAGMENTS; fragment++) {
    uint32_t pairs[FRAGMENT_PAIRS], words[WORDS], flips[2];
    for (int i = 0; i < FRAGMENT_PAIRS; i++) {
      int row = pair_row(lane, i), column = index * UNIT_COLUMNS + pair_column(lane, fragment, i);
      pairs[i] =
          packed_encode(band.at(row, column) | band.at(row, column + 1) << 16, lowest[row], flips);
      for (int half = 0; half < 2; half++) {
        if (!flips[half] || !band.has(row, column + half)) continue;
        int place = atomicAdd(&strays.count, 1);
        if (place < packed_stray_room(band.columns))
          strays.items[place] =
              stray_at(index * UNIT_FRAGMENTS + fragment, lane, i, half, flips[half]);
      }
    }
    fragment_join(words, PACKED_BITS, pairs);
    for (int i = 0; unit && i < WORDS; i++)
      unit[unit_word_index(lane, fragment * WORDS + i)] = words[i];
  }
}

// The strays were found in no order.
__device__ static void write_side(uint8_t *side, int columns, const uint8_t *lowest,
                                  const stray_list &strays) {
  if (threadIdx.x < BAND_ROWS) side[threadIdx.x] = lowest[threadIdx.x];
  int word_count = (packed_side_bytes(columns) - BAND_ROWS) / sizeof(uint32_t);
  for (int i = threadIdx.x; i < word_count; i += blockDim.x) {
    int place = i < strays.count ? 0 : i;
    for (int other = 0; i < strays.count && other < strays.count; other++)
      place += strays.items[other] < strays.items[i];
    ((uint32_t *)(side + BAND_ROWS))[place] = i < strays.count ? strays.items[i] : NO_STRAY;
  }
}

__global__ static void pack_kernel(char *bands, const uint16_t *values, int row_count, int columns,
                                   int *overflows) {
  __shared__ uint8_t lowest[BAND_ROWS];
  __shared__ stray_list strays;
  int first_row = blockIdx.x * BAND_ROWS;
  band_values band = {values + (size_t)first_row * columns, row_count - first_row, columns};
  char *to = bands ? bands + blockIdx.x * packed_band_bytes(columns) : nullptr;
  int chosen = choose_lowest(band);
  if (lane_index() == 0) lowest[warp_index()] = chosen;
  if (threadIdx.x == 0) strays.count = 0;
  __syncthreads();
  for (int index = warp_index(); index * UNIT_COLUMNS < columns; index += BAND_ROWS)
    pack_unit(to ? (uint32_t *)(to + units_bytes(PACKED_BITS, index * UNIT_COLUMNS)) : nullptr,
              index, band, lowest, strays);
  __syncthreads();
  if (strays.count > packed_stray_room(columns))
    *overflows = true;
  else if (to)
    write_side((uint8_t *)to + units_bytes(PACKED_BITS, columns), columns, lowest, strays);
}

bool cuda_pack(device *device, void *to, const uint16_t *values, int row_count, int columns,
               void *room) {
  ASSERT(columns <= PACKED_MAX_COLUMNS);
  cudaStream_t stream = cudaStreamPerThread;
  int *verdict = (int *)room, overflows;
  auto *copy = (uint16_t *)(verdict + 1);
  device->adopt(device);
  CUDA_CHECK(cudaMemsetAsync(verdict, 0, sizeof *verdict, stream));
  CUDA_CHECK(cudaMemcpyAsync(copy, values, (size_t)row_count * columns * sizeof *values,
                             cudaMemcpyDefault, stream));
  pack_kernel<<<CEIL_DIV(row_count, BAND_ROWS), BAND_ROWS * WARP, 0, stream>>>(
      (char *)to, copy, row_count, columns, verdict);
  CUDA_CHECK(cudaGetLastError());
  // A copy to memory that is not pinned would do its waiting with other threads locked out.
  CUDA_CHECK(cudaStreamSynchronize(stream));
  CUDA_CHECK(
      cudaMemcpyAsync(&overflows, verdict, sizeof overflows, cudaMemcpyDeviceToHost, stream));
  CUDA_CHECK(cudaStreamSynchronize(stream));
  return !overflows;
}
