// Small integer helpers for host and device code. The macros evaluate their arguments twice.
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define ANYWHERE static inline __host__ __device__
#else
#define ANYWHERE static inline
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(value, unit) (((value) + (unit)-1) / (unit))
#define ROUND_UP(value, unit) (CEIL_DIV(value, unit) * (unit))

#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

// SplitMix64's finaliser: a bijection in which every input bit moves every output bit.
ANYWHERE uint64_t mix_bits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

// Folds `value` into a running hash.
ANYWHERE uint64_t hash_step(uint64_t hash, uint64_t value) {
  return mix_bits(hash + 0x9e3779b97f4a7c15U * (value + 1));
}
