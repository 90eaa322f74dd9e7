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

__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int COUNT> __device__ void await_products(float (&sums)[COUNT][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin_sums(sums);
}

template <int COUNT> __device__ void finish_products(float (&sums)[COUNT][4]) {
  commit_products();
  await_products(sums);
}

// Waits for all groups of products but the newest PENDING, whose sums must stay untouched.
template <int PENDING> __device__ void await_older_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// A swizzled panel of 64 channels, from some channel on.
struct panel {
  uint32_t address; // It counts 16 bytes, as the strides do.

  __device__ panel(const void *values) : address((shared_address(values) & 0x3ffff) / 16) {}
  __device__ panel after(int bytes) const {
    panel later = *this;
    later.address += bytes / 16;
    return later;
  }
  // Eight rows lie 1024 bytes after the last eight.
  __device__ uint64_t descriptor() const {
    constexpr uint32_t STRIDE = 1024 / 16, SWIZZLE_128 = 1;
    return uint64_t(STRIDE | SWIZZLE_128 << 30) << 32 | (address + (STRIDE << 16));
  }
};

// sums[64xN] = a[64x16] * b[16xN], added to the old sums if `adds`. Each warp holds 16 rows of `a`
// and of the sums, as for multiply_tiles. The panel's
// rows are b's columns, or b's rows if B_BY_ROWS. N is a multiple of 32, and then 64.
template <typename T, bool B_BY_ROWS, int N = 64>
__device__ void multiply_panel(float (*sums)[4], const uint32_t (&a)[4], panel b, bool adds) {
#define SUMS_8(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define SUMS_32(n) SUMS_8(n), SUMS_8(n + 1), SUMS_8(n + 2), SUMS_8(n + 3)
#define NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_64 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_128                                                                                  \
  NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"                      \
           ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_256                                                                                  \
  NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"                     \
            ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"                     \
            ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"         \
            ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA_OF(type, n, operands, adds_name, by_rows_name, ...)                                  \
  asm volatile("{.reg .pred adds; setp.ne.b32 adds, " adds_name ", 0;"                             \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type "{" NAMES_##n       \
               "}, " operands ", adds, 1, 1, " by_rows_name ";}"                                   \
               : __VA_ARGS__                                                                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor()), "r"((int)adds),  \
                 "n"((int)B_BY_ROWS))
#define WGMMA(...)                                                                                 \
  if constexpr (IS_FP16<T>)                                                                        \
    WGMMA_OF("f16", __VA_ARGS__);                                                                  \
  else                                                                                             \
    WGMMA_OF("bf16", __VA_ARGS__)
  constexpr int FIRST = N == 256 ? 256 : N >= 128 ? 128 : N >= 64 ? 64 : 32;
  if constexpr (FIRST == 256) {
    WGMMA(256, "{%128,%129,%130,%131}, %132", "%133", "%134", SUMS_32(0), SUMS_32(4), SUMS_32(8),
          SUMS_32(12), SUMS_32(16), SUMS_32(20), SUMS_32(24), SUMS_32(28));
  } else if constexpr (FIRST == 128) {
    WGMMA(128, "{%64,%65,%66,%67}, %68", "%69", "%70", SUMS_32(0), SUMS_32(4), SUMS_32(8),
          SUMS_32(12));
  } else if constexpr (FIRST == 64) {
    WGMMA(64, "{%32,%33,%34,%35}, %36", "%37", "%38", SUMS_32(0), SUMS_32(4));
  } else {
    WGMMA(32, "{%16,%17,%18,%19}, %20", "%21", "%22", SUMS_32(0));
  }
  if constexpr (N > FIRST)
    multiply_panel<T, B_BY_ROWS, N - FIRST>(sums + FIRST / 8, a, b.after(FIRST * 128), adds);
#undef WGMMA
#undef WGMMA_OF
#undef NAMES_256
#undef NAMES_128
#undef NAMES_64
#undef NAMES_32
#undef SUMS_32
#undef SUMS_8
}

// Adds a pair of values to a pair in global memory, and does not wait for either.
template <typename T> __device__ void add_pair(uint32_t *to, uint32_t pair) {
  if constexpr (IS_FP16<T>)
    asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(to), "r"(pair) : "memory");
  else
    asm volatile("red.global.add.noftz.bf16x2 [%0], %1;" ::"l"(to), "r"(pair) : "memory");
}
#endif
