// The floating-point formats of weights and activations, and conversion between them on the host.
#pragma once

#include <stddef.h>

enum dtype { DTYPE_F32, DTYPE_BF16, DTYPE_F16 };

static inline size_t dtype_bytes(enum dtype dtype) {
  return dtype == DTYPE_F32 ? 4 : 2;
}

// "fp32", "bf16" or "fp16".
const char *dtype_name(enum dtype dtype);

// Converts `count` values, rounding to nearest even. The buffers must not overlap.
void dtype_convert(void *to, enum dtype to_dtype, const void *from, enum dtype from_dtype,
                   size_t count);
