// 16-bit values on their way to the tensor cores: pairs, asynchronous copies and fragments.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#include <type_traits>

constexpr int PIECE = 8; // Values in the widest load, 16 bytes.
constexpr float LOG2_E = 1.44269504F;

// A tile's rows are one piece longer than their values, so that eight rows meet all 32 banks.
constexpr __host__ __device__ int padded(int values) {
  return values + PIECE;
}

template <typename T> constexpr bool IS_FP16 = std::is_same_v<T, __half>;
template <typename T> using pair_of = std::conditional_t<IS_FP16<T>, __half2, __nv_bfloat162>;

template <typename T> __device__ float2 unpack(uint32_t pair) {
  if constexpr (IS_FP16<T>)
    return __half22float2(reinterpret_cast<__half2 &>(pair));
  else
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

template <typename T> __device__ uint32_t pack(float low, float high) {
  pair_of<T> pair;
  if constexpr (IS_FP16<T>)
    pair = __floats2half2_rn(low, high);
  else
    pair = __floats2bfloat162_rn(low, high);
  return reinterpret_cast<uint32_t &>(pair);
}

template <typename To, typename From> __device__ uint32_t convert_pair(uint32_t pair) {
  float2 values = unpack<From>(pair);
  return std::is_same_v<To, From> ? pair : pack<To>(values.x, values.y);
}

template <typename T> __device__ uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  pair_of<T> product =
      __hmul2(reinterpret_cast<pair_of<T> &>(a), reinterpret_cast<pair_of<T> &>(b));
  return reinterpret_cast<uint32_t &>(product);
}

template <typename T> __device__ uint32_t subtract_pairs(uint32_t a, uint32_t b) {
  pair_of<T> difference =
      __hsub2(reinterpret_cast<pair_of<T> &>(a), reinterpret_cast<pair_of<T> &>(b));
  return reinterpret_cast<uint32_t &>(difference);
}

// (bits & mask) | others. Left to itself, the compiler spends an instruction on each constant.
__device__ inline uint32_t mask_into(uint32_t bits, uint32_t mask, uint32_t others) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(others));
  return bits;
}

// The E4M3 values in the upper or the lower bytes of both halves, exactly. NaN becomes 480.
template <typename T> __device__ uint32_t widen_e4m3(uint32_t bytes, bool upper) {
  constexpr int SHIFT = IS_FP16<T> ? 7 : 4;                         // The mantissa's further bits.
  constexpr uint32_t REBIAS = IS_FP16<T> ? 0x5c005c00 : 0x7b807b80; // 2^8 or 2^120
  // Each byte fills its half with its sign.
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(bytes) : "r"(upper ? 0xb391 : 0xa280));
  return multiply_pairs<T>(bytes << SHIFT & (0x80008000 | 0x007f007f << SHIFT), REBIAS);
}

template <typename T> __device__ float add_squares(float sum, uint32_t pair) {
  float2 values = unpack<T>(pair);
  return fmaf(values.y, values.y, fmaf(values.x, values.x, sum));
}

// Without exp2f's care for subnormal results.
__device__ inline float quick_exp2(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

__device__ inline float quick_inverse(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

__device__ inline float silu(float value) {
  return value * quick_inverse(1 + quick_exp2(-LOG2_E * value));
}

__device__ inline uint32_t shared_address(const void *pointer) {
  return (uint32_t)__cvta_generic_to_shared(pointer);
}

// For memory that is known by its address alone.
__device__ inline char *shared_pointer(uint32_t address) {
  return (char *)__cvta_shared_to_generic(address);
}

enum reuse {
  READ_ONCE,   // The first to leave L2.
  READ_AGAIN,  // Kept in L2.
  READ_BY_ALL, // Kept in L1 too, or every block would queue at the few L2 slices that hold it.
};

__device__ inline uint64_t evict_first() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

__device__ inline uint64_t evict_normally() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// Starts copying a piece to shared memory. Unless `real`, it writes zeros and reads nothing.
template <reuse REUSE> __device__ void copy_piece(void *to, const void *from, bool real) {
#define OPERANDS "r"(shared_address(to)), "l"(from), "r"(real ? 16 : 0)
  if constexpr (REUSE == READ_ONCE) {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::OPERANDS,
                 "l"(evict_first())
                 : "memory");
  } else if constexpr (REUSE == READ_AGAIN) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::OPERANDS : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::OPERANDS : "memory");
  }
#undef OPERANDS
}

// Closes a group of this thread's copies.
__device__ inline void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's groups but the newest PENDING.
template <int PENDING> __device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Loads four 8x8 matrices. Lane i points to row i % 8 of matrix i / 8.
__device__ inline void load_matrices(uint32_t (&to)[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

__device__ inline void load_matrices_transposed(uint32_t (&to)[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

// Of an 8x8 matrix, of which each lane holds a pair.
__device__ inline uint32_t transpose_matrix(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// sums[16x8] += a[16x16] * b[16x8]. A lane holds columns 2 * (lane % 4) and the next of the sums'
// row lane / 4, then the same of the row eight below.
template <typename T>
__device__ void multiply_tiles(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(type)                                                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                               \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                      \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                 \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (IS_FP16<T>)
    MMA("f16");
  else
    MMA("bf16");
#undef MMA
}

// The sum over the four lanes that share a row of a fragment.
__device__ inline float row_sum(float value) {
  value += __shfl_xor_sync(~0U, value, 1);
  return value + __shfl_xor_sync(~0U, value, 2);
}

__device__ inline float row_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(~0U, value, 1));
  return fmaxf(value, __shfl_xor_sync(~0U, value, 2));
}

// The same over the eight lanes that share a column.
__device__ inline float column_sum(float value) {
  for (int lanes = 4; lanes < 32; lanes *= 2) value += __shfl_xor_sync(~0U, value, lanes);
  return value;
}

__device__ inline float column_max(float value) {
  for (int lanes = 4; lanes < 32; lanes *= 2)
    value = fmaxf(value, __shfl_xor_sync(~0U, value, lanes));
  return value;
}
