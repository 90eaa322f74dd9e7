#include "kernels/cuda/launch.cuh"
#include "tests/collective/peer_probe.h"

constexpr int THREADS = 256, BLOCKS = 16, MAX_DELAY_NS = 60000;

// Small whole numbers, so that their sums are exact. The residual is the term of rank -1.
__device__ static float term(unsigned sum, int rank, int index) {
  return (int)(hash_step(hash_step(sum, rank), index) % 31) - 15;
}

// These kernels are launched as the product's are, so that the sum overlaps its neighbours.
__global__ static void prepare_kernel(probe probe, int count) {
  release_next();
  await_previous();
  unsigned sum = probe.counts->sums;
  uint64_t luck = hash_step(hash_step(~sum, probe.rank), blockIdx.x);
  if (luck % (8 * BLOCKS) == 0) __nanosleep((luck >> 32) % MAX_DELAY_NS);
  for (int i = blockIdx.x * THREADS + threadIdx.x; i < count; i += BLOCKS * THREADS) {
    ((__nv_bfloat16 *)probe.terms)[i] = term(sum, probe.rank, i);
    ((__nv_bfloat16 *)probe.residual)[i] = term(sum, -1, i);
  }
}

__global__ static void check_kernel(probe probe, int count) {
  release_next();
  await_previous();
  for (int i = blockIdx.x * THREADS + threadIdx.x; i < count; i += BLOCKS * THREADS) {
    float expected = 0;
    for (int rank = -1; rank < probe.rank_count; rank++)
      expected += term(probe.counts->sums, rank, i);
    if ((float)((__nv_bfloat16 *)probe.residual)[i] != expected)
      atomicAdd(&probe.counts->wrong_values, 1);
  }
}

__global__ static void count_kernel(probe probe) {
  await_previous();
  probe.counts->sums++;
}

void probe_prepare(device *device, probe probe, int count) {
  launch<prepare_kernel>(cuda_of(device), BLOCKS, THREADS, 0, probe, count);
}

void probe_check(device *device, probe probe, int count) {
  launch<check_kernel>(cuda_of(device), BLOCKS, THREADS, 0, probe, count);
  launch<count_kernel>(cuda_of(device), 1, 1, 0, probe);
}
