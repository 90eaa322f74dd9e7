#include "kernels/cuda/launch.cuh"
#include "tests/kernels/late.h"

// The delay outlasts the host's work to queue the next kernel, and the grid leaves it the card.
constexpr int BLOCKS = 16, THREADS = 256, NAPS = 20, NAP_NS = 100000;

__global__ static void copy_kernel(uint16_t *to, const uint16_t *from, size_t count, bool is_late) {
  release_next();
  if (is_late) await_previous();
  for (int nap = 0; is_late && nap < NAPS; nap++) __nanosleep(NAP_NS);
  for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < count; i += BLOCKS * THREADS)
    to[i] = from[i];
  await_previous();
}

static void copy(device *device, void *to, const void *from, size_t bytes, bool is_late) {
  launch<copy_kernel>(cuda_of(device), BLOCKS, THREADS, 0, (uint16_t *)to, (const uint16_t *)from,
                      bytes / sizeof(uint16_t), is_late);
}

void late_copy(device *device, void *to, const void *from, size_t bytes) {
  copy(device, to, from, bytes, true);
}

void hasty_copy(device *device, void *to, const void *from, size_t bytes) {
  copy(device, to, from, bytes, false);
}
