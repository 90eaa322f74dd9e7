// Gives a slot the penalties of its new sequence, which the kernel reads from the host.
#include "kernels/cuda/launch.cuh"

constexpr int THREADS = 256;

__global__ static void scatter_kernel(penalty_state *of_slot, const penalty_entry *entries,
                                      int count) {
  await_previous();
  int at = blockIdx.x * THREADS + threadIdx.x;
  if (at < count) of_slot[entries[at].id] = entries[at].state;
}

void cuda_set_penalties(device *device, penalty_state *of_slot, int vocab_size,
                        const penalty_entry *entries, int count) {
  CUDA_CHECK(cudaMemsetAsync(of_slot, 0, vocab_size * sizeof *of_slot, cuda_lend_stream(device)));
  if (count)
    launch<scatter_kernel>(cuda_of(device), CEIL_DIV(count, THREADS), THREADS, 0, of_slot, entries,
                           count);
}
