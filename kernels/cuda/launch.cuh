// Launching kernels so that each overlaps the one before it, where the card can.
//
// A kernel calls release_next() to let its successor start, and await_previous() before it touches
// anything that an earlier kernel of the step reads or writes. Up to there it may fetch weights,
// the step's input, what `embed` prepared, and keys and values of earlier steps. Some block of
// every kernel must await, or its successor could overtake its predecessor. A kernel that releases
// only after it has awaited lets all later ones read its own inputs at once, past L1.
//
// A release lets any successor start early that was launched to overlap, a library's too:
// - Ours await. The kernels' tests run each operation behind one that releases and writes late.
// - cuBLASLt's await if they overlap; tests/kernels/overlap_test.c tries a model's shapes.
// - Copies, events and NCCL's ordinary kernels do not overlap.
// - NCCL's symmetric kernels do, and in some versions never await: collective/policy.c rules those
//   out. Every start proves its sums behind such a late kernel, whatever the version.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "kernels/cuda/cuda.h"

// Runs the statement with T as the device's 16-bit type.
#define WITH_ACTIVATION_TYPE(cuda, ...)                                                            \
  do {                                                                                             \
    if ((cuda)->device.activation_dtype == DTYPE_F16) {                                            \
      using T = __half;                                                                            \
      __VA_ARGS__;                                                                                 \
    } else {                                                                                       \
      using T = __nv_bfloat16;                                                                     \
      __VA_ARGS__;                                                                                 \
    }                                                                                              \
  } while (0)

__device__ inline void release_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void await_previous() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

inline cudaLaunchAttribute cluster_of(unsigned block_count) {
  cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {block_count, 1, 1};
  return cluster;
}

// The grid's first dimension is cut into clusters.
template <auto KERNEL, typename... Arguments>
void launch_clusters(cuda_device *cuda, dim3 grid, int cluster_size, int threads,
                     size_t shared_bytes, Arguments... arguments) {
  ASSERT(shared_bytes <= cuda->block_shared_bytes);
  static size_t allowed_bytes = 0; // One more than the most that this kernel has been allowed.
  if (shared_bytes >= allowed_bytes) {
    CUDA_CHECK(
        cudaFuncSetAttribute(KERNEL, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    // Kernels share an SM only if they agree on how its L1 is split.
    CUDA_CHECK(cudaFuncSetAttribute(KERNEL, cudaFuncAttributePreferredSharedMemoryCarveout,
                                    cudaSharedmemCarveoutMaxShared));
    allowed_bytes = shared_bytes + 1;
  }
  cudaLaunchAttribute attributes[2];
  cudaLaunchConfig_t config = {
      .gridDim = grid,
      .blockDim = dim3(threads),
      .dynamicSmemBytes = shared_bytes,
      .stream = cuda->stream,
      .attrs = attributes,
  };
  if (cuda->is_hopper_or_later && cuda->next_may_overlap) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (cluster_size > 1) attributes[config.numAttrs++] = cluster_of(cluster_size);
  CUDA_CHECK(cudaLaunchKernelEx(&config, KERNEL, arguments...));
  cuda->next_may_overlap = true;
}

template <auto KERNEL, typename... Arguments>
void launch(cuda_device *cuda, dim3 grid, int threads, size_t shared_bytes,
            Arguments... arguments) {
  launch_clusters<KERNEL>(cuda, grid, 1, threads, shared_bytes, arguments...);
}
