#include "worker/model/random_weights.h"

#include <math.h>

#include "worker/base/numbers.h"
#include "worker/base/vectorize.h"
#include "worker/model/weight.h"

enum { BLOCK_VALUES = 1024 };

struct distribution {
  float mean, deviation;
};

static struct distribution distribution_of(enum weight_role role, struct weight_shape shape) {
  switch (role) {
  case WEIGHT_FINAL_NORM:
  case WEIGHT_ATTENTION_NORM:
  case WEIGHT_FFN_NORM:
  case WEIGHT_FEATURE_NORM:
  case WEIGHT_QUERY_NORM:
  case WEIGHT_KEY_NORM: return (struct distribution){1, 0.025F};
  // Random attention is close to an average over the context. At full strength it makes all
  // positions alike within a few layers, and greedy decoding then repeats one token.
  case WEIGHT_OUT: return (struct distribution){0, 0.25F / sqrtf((float)shape.columns)};
  default: break;
  }
  if (shape.dimension_count == 1) return (struct distribution){0, 0.02F};
  // The embedding is this small too, or a tied head would always pick the token just read.
  return (struct distribution){0, 1 / sqrtf((float)shape.columns)};
}

// Bell-shaped values, as trained weights are: the sum of a hash's four bytes, and a fraction. The
// hash has 32 bits because AVX2 cannot multiply 64; the seed's halves enter at different rounds, so
// that no row is a shifted copy of another.
VECTORIZED static void fill(float *values, uint32_t count, uint64_t seed, uint32_t first_column,
                            struct distribution distribution) {
  float scale = distribution.deviation * sqrtf(3) / 256;
  for (uint32_t i = 0; i < count; i++) {
    uint32_t bits = (first_column + i) * 0x9e3779b1U + (uint32_t)seed;
    bits = (bits ^ bits >> 16) * 0x85ebca6bU + (uint32_t)(seed >> 32);
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
    bits ^= bits >> 16;
    uint32_t halves = (bits & 0x00ff00ff) + (bits >> 8 & 0x00ff00ff);
    int32_t whole = (int32_t)((halves & 0xffff) + (halves >> 16)) - 2 * 255;
    float fraction = (float)(int32_t)(bits * 0x9e3779b1U) * 0x1p-32F;
    values[i] = distribution.mean + scale * ((float)whole + fraction);
  }
}

// Rounds to `stored` on the way, so that every back end gets the same model.
static void write_values(void *out, enum dtype dtype, const float *values, enum dtype stored,
                         size_t count) {
  if (stored == dtype || stored == DTYPE_F32) {
    dtype_convert(out, dtype, values, DTYPE_F32, count);
    return;
  }
  uint16_t rounded[BLOCK_VALUES];
  dtype_convert(rounded, stored, values, DTYPE_F32, count);
  dtype_convert(out, dtype, rounded, stored, count);
}

void random_weights_read(const struct model_config *config, struct weight_slice slice,
                         enum dtype dtype, void *out, size_t row_stride_bytes) {
  struct distribution distribution = distribution_of(slice.role, weight_shape(config, slice.role));
  uint64_t weight_seed = hash_step(hash_step(0, slice.role), (uint64_t)slice.layer);
  if (weight_is_per_expert(slice.role))
    weight_seed = hash_step(weight_seed, (uint64_t)slice.expert);
  float values[BLOCK_VALUES];
  for (int row = 0; row < slice.rows.count; row++) {
    uint64_t seed = hash_step(weight_seed, (uint64_t)slice.rows.first + (uint64_t)row);
    char *row_out = (char *)out + (size_t)row * row_stride_bytes;
    for (int at = 0; at < slice.columns.count; at += BLOCK_VALUES) {
      uint32_t count = (uint32_t)MIN(slice.columns.count - at, BLOCK_VALUES);
      fill(values, count, seed, (uint32_t)(slice.columns.first + at), distribution);
      write_values(row_out + (size_t)at * dtype_bytes(dtype), dtype, values, config->dtype, count);
    }
  }
}
