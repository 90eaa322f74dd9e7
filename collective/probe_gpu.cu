#include "collective/probe.h"
#include "kernels/cuda/launch.cuh"

constexpr int THREADS = 256, MAX_BLOCKS = 128;
// A quarter of the time, one block of a rank is late by up to this: far more than a launch takes.
constexpr int MAX_DELAY_NS = 40000, ONE_LATE_IN = 4;

// A word of a sum, four values, has all bits set once in so many: the peer path's flag, and NaNs.
constexpr int WORD_VALUES = 4, ONE_FLAG_IN = 61;

template <typename Visit> __device__ static void for_each_index(size_t count, Visit visit) {
  for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < count; i += gridDim.x * THREADS) visit(i);
}

// The rank whose term at `index` is a part of such a word, or -1.
__device__ static int rank_with_flag(probe probe, uint32_t check, size_t index) {
  uint64_t luck = probe_luck(~check, index / WORD_VALUES);
  return (uint32_t)luck % ONE_FLAG_IN ? -1 : (int)((uint32_t)(luck >> 32) % probe.rank_count);
}

template <typename T> __global__ static void prepare_kernel(probe probe) {
  release_next();
  await_previous();
  uint32_t check = probe.counts->checks;
  uint64_t chance = hash_step(check, probe.rank);
  if ((uint32_t)chance % (ONE_LATE_IN * gridDim.x) == blockIdx.x)
    __nanosleep((chance >> 32) % MAX_DELAY_NS);
  for_each_index(probe.count, [&](size_t i) {
    if (probe.gathers) {
      size_t at = probe.rank * probe.count + i;
      ((uint32_t *)probe.residual)[at] = probe_word(check, at);
      return;
    }
    ((T *)probe.residual)[i] = probe_value(probe, probe_luck(check, i), -1);
    if (rank_with_flag(probe, check, i) == probe.rank)
      ((uint16_t *)probe.partial_sums)[i] = UINT16_MAX;
    else
      ((T *)probe.partial_sums)[i] = probe_value(probe, probe_luck(check, i), probe.rank);
  });
}

template <typename T> __global__ static void check_kernel(probe probe) {
  release_next();
  await_previous();
  uint32_t check = probe.counts->checks;
  auto is_right = [&](size_t i) {
    if (probe.gathers) return ((uint32_t *)probe.residual)[i] == probe_word(check, i);
    float sum = ((T *)probe.residual)[i];
    return rank_with_flag(probe, check, i) < 0 ? sum == probe_sum(probe, probe_luck(check, i))
                                               : isnan(sum);
  };
  for_each_index(probe.count * (probe.gathers ? probe.rank_count : 1), [&](size_t i) {
    if (!is_right(i)) probe.counts->is_wrong = 1;
  });
}

__global__ static void count_kernel(probe_counts *counts) {
  release_next();
  await_previous();
  probe_count(counts);
}

static int block_count(probe probe) {
  return MIN(CEIL_DIV(probe.count, WORD_VALUES * THREADS), MAX_BLOCKS);
}

void probe_prepare_on_gpu(device *device, probe probe) {
  cuda_device *cuda = cuda_of(device);
  WITH_ACTIVATION_TYPE(cuda,
                       launch<prepare_kernel<T>>(cuda, block_count(probe), THREADS, 0, probe));
}

void probe_check_on_gpu(device *device, probe probe) {
  cuda_device *cuda = cuda_of(device);
  WITH_ACTIVATION_TYPE(cuda, launch<check_kernel<T>>(cuda, block_count(probe), THREADS, 0, probe));
  launch<count_kernel>(cuda, 1, 1, 0, probe.counts);
}
