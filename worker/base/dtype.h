// The floating-point formats of weights and activations, and conversion between them on the host.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum dtype { DTYPE_F32, DTYPE_BF16, DTYPE_F16 };

static inline size_t dtype_bytes(enum dtype dtype) {
  return dtype == DTYPE_F32 ? 4 : 2;
}

// "fp32", "bf16" or "fp16".
const char *dtype_name(enum dtype dtype);

// Converts `count` values, rounding to nearest even. The buffers must not overlap.
void dtype_convert(void *to, enum dtype to_dtype, const void *from, enum dtype from_dtype,
                   size_t count);

// E4M3 has no infinity, and a NaN of each sign. A code stands for its value times `scale`.
enum { FP8_MAX = 448 };
void fp8_widen(float *to, const uint8_t *from, size_t count, float scale);
// Rounds to nearest even, and what is too large to FP8_MAX.
void fp8_narrow(uint8_t *to, const float *from, size_t count, float scale);
