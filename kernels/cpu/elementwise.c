// The operations that make one pass over their data.
#include <math.h>

#include "kernels/cpu/cpu.h"
#include "worker/base/vectorize.h"

VECTORIZED float cpu_dot(const float *a, const float *b, int count) {
  enum { LANES = 16 };
  float lanes[LANES] = {0}, sum = 0;
  int at = 0;
  for (; at + LANES <= count; at += LANES)
    for (int lane = 0; lane < LANES; lane++) lanes[lane] += a[at + lane] * b[at + lane];
  for (; at < count; at++) sum += a[at] * b[at];
  for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
  return sum;
}

void cpu_rms_norm(float *out, const float *in, const float *weight, int count, float epsilon) {
  float scale = 1 / sqrtf(cpu_dot(in, in, count) / (float)count + epsilon);
  for (int i = 0; i < count; i++) out[i] = in[i] * scale * weight[i];
}

VECTORIZED void cpu_add(struct device *device, void *sum, const void *term, size_t count) {
  (void)device;
  for (size_t i = 0; i < count; i++) ((float *)sum)[i] += ((const float *)term)[i];
}

VECTORIZED void cpu_scale(struct device *device, void *values, enum dtype dtype, size_t count,
                          float factor) {
  (void)device;
  ASSERT(dtype == DTYPE_F32);
  for (size_t i = 0; i < count; i++) ((float *)values)[i] *= factor;
}

void cpu_select_outputs(struct device *device, const struct batch *batch, void *out, const void *in,
                        int width) {
  (void)device;
  size_t row_bytes = (size_t)width * sizeof(float);
  for (int i = 0; i < batch->output_count; i++)
    memcpy((char *)out + i * row_bytes, (const char *)in + batch->output_tokens[i] * row_bytes,
           row_bytes);
}

VECTORIZED void cpu_checksum(struct device *device, uint32_t *sum, const void *data, size_t bytes) {
  (void)device;
  uint32_t total = *sum;
  for (size_t i = 0; i < bytes / sizeof total; i++) {
    uint32_t word;
    memcpy(&word, (const char *)data + i * sizeof word, sizeof word);
    total += word * (uint32_t)(2 * i + 1);
  }
  *sum = total;
}
