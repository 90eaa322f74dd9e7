#include "worker/base/codes.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "worker/base/memory.h"
#include "worker/base/vectorize.h"

enum { INT4_MAX = 15 };

struct codes codes_new(struct format format, int rows, int columns) {
  int group_count = format_group_count(format, columns);
  return (struct codes){.format = format,
                        .rows = rows,
                        .columns = columns,
                        .group_count = group_count,
                        .values = NEW(uint8_t, (size_t)rows * columns),
                        .scales = NEW(float, rows *(size_t)group_count),
                        .zeros = NEW(uint8_t, (size_t)rows * group_count)};
}

void codes_free(struct codes *codes) {
  free(codes->values);
  free(codes->scales);
  free(codes->zeros);
}

struct codes codes_row(const struct codes *codes, int row) {
  struct codes one = *codes;
  one.rows = 1;
  one.values += (size_t)row * codes->columns;
  one.scales += (size_t)row * codes->group_count;
  one.zeros += (size_t)row * codes->group_count;
  return one;
}

void codes_copy_row(struct codes to, struct codes from, int first, int count) {
  memcpy(to.values, from.values + first, (size_t)count);
  for (int group = 0; group < format_group_count(to.format, count); group++) {
    int source = format_group_of(from.format, first + group * to.format.group_columns);
    to.scales[group] = from.scales[source];
    to.zeros[group] = from.zeros[source];
  }
}

static int group_size(const struct codes *row, int group) {
  int whole = row->format.group_columns;
  return whole ? MIN(whole, row->columns - group * whole) : row->columns;
}

VECTORIZED static void widen_int4(float *restrict values, const uint8_t *codes, int count, int zero,
                                  float scale) {
  for (int i = 0; i < count; i++) values[i] = (float)(codes[i] - zero) * scale;
}

void codes_widen_row(float *values, struct codes row) {
  for (int group = 0; group < row.group_count; group++) {
    int first = group * row.format.group_columns, count = group_size(&row, group);
    if (row.format.kind == FORMAT_FP8)
      fp8_widen(values + first, row.values + first, (size_t)count, row.scales[group]);
    else
      widen_int4(values + first, row.values + first, count, row.zeros[group], row.scales[group]);
  }
}

struct span {
  float low, high; // Zero lies between them.
};

// On a float's bits, since a maximum of integers vectorises, and keeps a NaN.
VECTORIZED static struct span span_of(const float *values, int count) {
  uint32_t negative = 1U << 31;
  int32_t positive = 0;
  for (int i = 0; i < count; i++) {
    uint32_t bits;
    memcpy(&bits, &values[i], sizeof bits);
    negative = MAX(negative, bits);
    positive = MAX(positive, (int32_t)bits);
  }
  struct span span;
  memcpy(&span.low, &negative, sizeof span.low);
  memcpy(&span.high, &positive, sizeof span.high);
  return span;
}

static float scale_for(struct format format, struct span span) {
  float scale = format.kind == FORMAT_INT4 ? span.high / INT4_MAX - span.low / INT4_MAX
                                           : MAX(span.high, -span.low) / FP8_MAX;
  if (isnan(span.high - span.low)) return NAN;
  scale = MAX(scale, FLT_MIN);
  uint32_t stored;
  dtype_convert(&stored, format.scale_dtype, &scale, DTYPE_F32, 1);
  dtype_convert(&scale, DTYPE_F32, &stored, format.scale_dtype, 1);
  return scale;
}

VECTORIZED static void round_int4(uint8_t *restrict codes, const float *values, int count, int zero,
                                  float scale) {
  for (int i = 0; i < count; i++) {
    int code = (int)(values[i] / scale + (float)zero + 0.5F);
    codes[i] = (uint8_t)MIN(MAX(code, 0), INT4_MAX);
  }
}

void codes_round_row(struct codes row, const float *values) {
  for (int group = 0; group < row.group_count; group++) {
    int first = group * row.format.group_columns, count = group_size(&row, group);
    struct span span = span_of(values + first, count);
    float scale = row.scales[group] = scale_for(row.format, span);
    if (!isfinite(scale)) continue;
    if (row.format.kind == FORMAT_FP8) {
      fp8_narrow(row.values + first, values + first, (size_t)count, scale);
    } else {
      row.zeros[group] = (uint8_t)MIN(lroundf(-span.low / scale), INT4_MAX);
      round_int4(row.values + first, values + first, count, row.zeros[group], scale);
    }
  }
}
