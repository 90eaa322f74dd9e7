// Hopper's products by four warps at once, which read one operand straight from shared memory.
#pragma once

#include "kernels/cuda/tiles.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HAS_WARPGROUPS 1

// Call it between writing shared memory and the barrier after which the products read it.
__device__ inline void publish_to_warpgroups() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Keeps the compiler from moving its own use of the sums across the products' start or end.
template <int COUNT> __device__ void pin_sums(float (&sums)[COUNT][4]) {
#pragma unroll
  for (int n = 0; n < COUNT; n++)
    for (int i = 0; i < 4; i++) asm volatile("" : "+f"(sums[n][i])::"memory");
}

template <int COUNT> __device__ void begin_products(float (&sums)[COUNT][4]) {
  pin_sums(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <int COUNT> __device__ void finish_products(float (&sums)[COUNT][4]) {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin_sums(sums);
}

// sums[64x64] = a[64x16] * b[16x64], added to the old sums if `adds`. Each warp holds 16 rows of
// `a` and of the sums, as for multiply_tiles. `b` points into a swizzled panel of 64 channels,
// whose rows are b's columns, or b's rows if B_BY_ROWS.
template <typename T, bool B_BY_ROWS>
__device__ void multiply_panel(float (*sums)[4], const uint32_t (&a)[4], const T *b, bool adds) {
  // Addresses and strides count 16 bytes. Eight rows lie 1024 bytes after the last eight.
  constexpr uint64_t STRIDE = 1024 / 16, SWIZZLE_128 = 1;
  uint64_t descriptor =
      (shared_address(b) & 0x3ffff) / 16 | STRIDE << 16 | STRIDE << 32 | SWIZZLE_128 << 62;
#define SUMS(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define WGMMA(type)                                                                                \
  asm volatile("{.reg .pred adds; setp.ne.b32 adds, %37, 0;"                                       \
               "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                         \
               "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"                           \
               "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31},"                 \
               "{%32,%33,%34,%35}, %36, adds, 1, 1, %38;}"                                         \
               : SUMS(0), SUMS(1), SUMS(2), SUMS(3), SUMS(4), SUMS(5), SUMS(6), SUMS(7)            \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "r"((int)adds),      \
                 "n"((int)B_BY_ROWS))
  if constexpr (IS_FP16<T>)
    WGMMA("f16");
  else
    WGMMA("bf16");
#undef WGMMA
#undef SUMS
}
#endif
