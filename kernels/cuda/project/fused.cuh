// What the fused projections share: weights that arrive by bulk copy, and the finish of two rows.
#pragma once

#include <type_traits>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"

#if __CUDA_ARCH__ >= 900
#define HAS_BULK_COPIES 1

// On sm_120 a copy to a cluster is a slow call into the driver. CUDA 12.8 brought the other form.
#if CUDART_VERSION >= 12080
#define OWN_SHARED_MEMORY "shared::cta"
#else
#define OWN_SHARED_MEMORY "shared::cluster"
#endif

// Counts the bytes of bulk copies into shared memory, one round after another.
struct arrivals {
  uint64_t barrier;

  // By one thread, with a barrier before any other uses it.
  __device__ void init() {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(
                     shared_address(&barrier))
                 : "memory");
  }
  // By one thread in each round.
  __device__ void expect(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
        "r"(bytes)
        : "memory");
  }
  __device__ void copy(void *to, const void *from, int bytes) {
    asm volatile("cp.async.bulk." OWN_SHARED_MEMORY
                 ".global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(&barrier)), "l"(evict_first())
                 : "memory");
  }
  __device__ void await(int round) {
    asm volatile("{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "@!done bra AGAIN;}" ::"r"(shared_address(&barrier)),
                 "r"(round % 2)
                 : "memory");
  }
};

__device__ inline void bulk_prefetch(const void *from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}
#endif

// A norm's weights are applied in 16 bits, before its divisor is known. The inputs are the fewer
// values to scale, but some reach 10,000, which in fp16 would overflow. There the matrix is scaled.
template <typename T> constexpr bool NORM_SCALES_MATRIX = std::is_same_v<T, __half>;

// The thread that finishes a pair of rows fetches what it adds to them while the weights stream.
template <typename T> struct row_pair {
  size_t index;
  uint32_t bias, old;

  __device__ void fetch(const projection &op, int token, int row) {
    index = ((size_t)token * op.weight.rows + row) / 2;
    bias = op.bias ? ((const uint32_t *)op.bias)[row / 2] : 0;
    old = op.finish == PROJECT_ADD ? ((const uint32_t *)op.out)[index] : 0;
  }

  // The norm's weights have been applied. Its divisor has waited for the sum of `squares`.
  __device__ void finish(const projection &op, float2 y, float squares) const {
    float scale = op.norm ? rsqrtf(squares / op.weight.columns + op.norm_epsilon) : 1;
    float2 a = unpack<T>(bias), b = unpack<T>(old);
    y = {y.x * scale + a.x + b.x, y.y * scale + a.y + b.y};
    if (op.finish == PROJECT_GATE)
      ((T *)op.out)[index] = T(silu(y.x) * y.y);
    else if (op.finish == PROJECT_LOGITS)
      ((float2 *)op.out)[index] = y;
    else
      ((uint32_t *)op.out)[index] = pack<T>(y.x, y.y);
  }
};
