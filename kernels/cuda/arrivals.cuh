// Barriers in shared memory that count threads, and the bytes of copies on their way there.
#pragma once

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/tiles.cuh"

#if __CUDA_ARCH__ >= 900
#define HAS_BULK_COPIES 1

// On sm_120 a copy to a cluster is a slow call into the driver. CUDA 12.8 brought the other form.
#if CUDART_VERSION >= 12080
#define OWN_SHARED_MEMORY "shared::cta"
#else
#define OWN_SHARED_MEMORY "shared::cluster"
#endif

__device__ inline void bulk_prefetch(const void *from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}
#endif

// It goes through one round after another.
struct arrivals {
  uint64_t barrier;

  // By one thread, with a barrier before any other uses it.
  __device__ void init(int thread_count = 1) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&barrier)),
                 "r"(thread_count)
                 : "memory");
#ifdef HAS_BULK_COPIES
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }
  __device__ void arrive() {
    asm volatile(
        "{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(shared_address(&barrier))
        : "memory");
  }
  __device__ void await(int round) {
#ifdef HAS_BULK_COPIES
#define WAIT "try_wait"
#else
#define WAIT "test_wait"
#endif
    asm volatile("{.reg .pred done; AGAIN: mbarrier." WAIT ".parity.shared.b64 done, [%0], %1;"
                 "@!done bra AGAIN;}" ::"r"(shared_address(&barrier)),
                 "r"(round & 1)
                 : "memory");
#undef WAIT
  }
  __device__ bool has_passed(int round) {
    int passed;
    asm volatile("{.reg .pred done; mbarrier.test_wait.parity.shared.b64 done, [%1], %2;"
                 "selp.b32 %0, 1, 0, done;}"
                 : "=r"(passed)
                 : "r"(shared_address(&barrier)), "r"(round & 1)
                 : "memory");
    return passed;
  }

#ifdef HAS_BULK_COPIES
  // Arrives, and makes the round wait for so many bytes as well.
  __device__ void expect(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
        "r"(bytes)
        : "memory");
  }
  __device__ void copy(void *to, const void *from, int bytes, uint64_t policy = evict_first()) {
    asm volatile("cp.async.bulk." OWN_SHARED_MEMORY
                 ".global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(&barrier)), "l"(policy)
                 : "memory");
  }
  // The box of a CUtensorMap that starts at these coordinates.
  __device__ void copy_box(void *to, const void *map, int3 at, uint64_t policy) {
    asm volatile("cp.async.bulk.tensor.3d." OWN_SHARED_MEMORY
                 ".global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
                 "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(&barrier)),
                 "l"(policy)
                 : "memory");
  }
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // To the same place, and the same barrier, in both blocks of a cluster.
  __device__ void copy_box_to_both(void *to, const void *map, int3 at) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
        "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(&barrier)), "h"((uint16_t)3)
        : "memory");
  }
  // Stores to the same place in another block of the cluster, whose barrier counts the bytes.
  __device__ void send(int block, float4 *to, const float (&values)[4]) {
    asm volatile("{.reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2;"
                 "mapa.shared::cluster.u32 barrier, %1, %2;"
                 "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
                 "[to], {%3, %4, %5, %6}, [barrier];}" ::"r"(shared_address(to)),
                 "r"(shared_address(&barrier)), "r"(block), "f"(values[0]), "f"(values[1]),
                 "f"(values[2]), "f"(values[3])
                 : "memory");
  }
  __device__ void arrive_in_block(int block) {
    asm volatile("{.reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [there];}" ::"r"(shared_address(&barrier)),
                 "r"(block)
                 : "memory");
  }
#endif

  // Arrives once this thread's `copy_piece`s have.
  __device__ void arrive_with_pieces() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&barrier))
                 : "memory");
  }
};
