// Counts durations by their size. A zeroed one is empty.
#pragma once

#include <stdint.h>

enum { HISTOGRAM_BUCKETS = 24 };

// Bucket i holds what is above bound i - 1, up to bound i. The last bound is INFINITY.
extern const double HISTOGRAM_BOUNDS_S[HISTOGRAM_BUCKETS];

struct histogram {
  uint64_t counts[HISTOGRAM_BUCKETS];
  double sum_s;
};

void histogram_add(struct histogram *histogram, double duration_s);
