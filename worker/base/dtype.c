#include "worker/base/dtype.h"

#include <string.h>

#include "worker/base/numbers.h"
#include "worker/base/vectorize.h"

enum { BLOCK_VALUES = 1024 };

union pun {
  uint32_t bits;
  float value;
};

#define AS_FLOAT(x) ((union pun){.bits = (x)}.value)
#define AS_BITS(x) ((union pun){.value = (x)}.bits)

const char *dtype_name(enum dtype dtype) {
  static const char *const names[] = {"fp32", "bf16", "fp16"};
  return names[dtype];
}

VECTORIZED static void widen_bf16(float *restrict to, const uint16_t *from, size_t count) {
  for (size_t i = 0; i < count; i++) to[i] = AS_FLOAT((uint32_t)from[i] << 16);
}

VECTORIZED static void widen_f16(float *restrict to, const uint16_t *from, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint32_t magnitude = from[i] & 0x7fffU;
    // The product moves the exponent to fp32's bias, and normalises a subnormal.
    uint32_t bits = AS_BITS(AS_FLOAT(magnitude << 13) * 0x1p112F);
    uint32_t not_finite = magnitude >= 0x7c00 ? 0x7f800000U : 0;
    to[i] = AS_FLOAT(bits | not_finite | (uint32_t)(from[i] & 0x8000U) << 16);
  }
}

VECTORIZED static void narrow_bf16(uint16_t *restrict to, const float *from, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint32_t bits = AS_BITS(from[i]);
    uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    to[i] = (uint16_t)((bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : rounded);
  }
}

VECTORIZED static void narrow_f16(uint16_t *restrict to, const float *from, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint32_t bits = AS_BITS(from[i]);
    uint32_t magnitude = bits & 0x7fffffff;
    // At 0.5 a float's last place is fp16's smallest subnormal, so this sum does the rounding.
    uint32_t subnormal = AS_BITS(AS_FLOAT(magnitude) + 0.5F) - AS_BITS(0.5F);
    uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t half = magnitude < AS_BITS(0x1p-14F) ? subnormal : MIN(normal, 0x7c00U);
    to[i] = (uint16_t)((magnitude > 0x7f800000 ? 0x7e00 : half) | (bits >> 16 & 0x8000));
  }
}

void dtype_convert(void *to, enum dtype to_dtype, const void *from, enum dtype from_dtype,
                   size_t count) {
  if (to_dtype == from_dtype) {
    memcpy(to, from, count * dtype_bytes(to_dtype));
  } else if (to_dtype == DTYPE_F32) {
    (from_dtype == DTYPE_BF16 ? widen_bf16 : widen_f16)(to, from, count);
  } else if (from_dtype == DTYPE_F32) {
    (to_dtype == DTYPE_BF16 ? narrow_bf16 : narrow_f16)(to, from, count);
  } else {
    float wide[BLOCK_VALUES];
    for (size_t at = 0; at < count; at += BLOCK_VALUES) {
      size_t block = MIN(count - at, (size_t)BLOCK_VALUES);
      (from_dtype == DTYPE_BF16 ? widen_bf16 : widen_f16)(wide, (const uint16_t *)from + at, block);
      (to_dtype == DTYPE_BF16 ? narrow_bf16 : narrow_f16)((uint16_t *)to + at, wide, block);
    }
  }
}

VECTORIZED void fp8_widen(float *restrict to, const uint8_t *from, size_t count, float scale) {
  for (size_t i = 0; i < count; i++) {
    uint32_t magnitude = from[i] & 0x7fU;
    // A subnormal is given the least exponent, and its leading one is then taken away.
    uint32_t normal = (magnitude + (120U << 3)) << 20;
    uint32_t subnormal = AS_BITS(AS_FLOAT(normal + (1U << 23)) - 0x1p-6F);
    uint32_t bits = magnitude < 8 ? subnormal : magnitude == 0x7f ? 0x7fc00000U : normal;
    to[i] = AS_FLOAT(bits | (uint32_t)(from[i] & 0x80U) << 24) * scale;
  }
}

VECTORIZED void fp8_narrow(uint8_t *restrict to, const float *from, size_t count, float scale) {
  for (size_t i = 0; i < count; i++) {
    uint32_t bits = AS_BITS(from[i] / scale);
    uint32_t magnitude = bits & 0x7fffffff;
    // At 2^14 a float's last place is E4M3's smallest subnormal.
    uint32_t subnormal = AS_BITS(AS_FLOAT(magnitude) + 0x1p14F) - AS_BITS(0x1p14F);
    uint32_t normal = (magnitude - (120U << 23) + 0x7ffff + (magnitude >> 20 & 1)) >> 20;
    uint32_t code = magnitude < AS_BITS(0x1p-6F) ? subnormal : MIN(normal, 0x7eU);
    to[i] = (uint8_t)((magnitude > 0x7f800000 ? 0x7f : code) | (bits >> 24 & 0x80));
  }
}
