// Kernels that go around an all-reduce in a graph, and know its right result at every replay.
#pragma once

#include "kernels/cuda/cuda.h"

#ifdef __cplusplus
extern "C" {
#endif

// On the device, and zero at first.
struct probe_counts {
  unsigned sums, wrong_values;
};

struct probe {
  struct probe_counts *counts;
  void *terms, *residual;
  int rank, rank_count;
};

// Writes fresh terms and a fresh residual, after a random delay.
void probe_prepare(struct device *device, struct probe probe, int count);

// Counts the wrong values in the residual, and then the sum.
void probe_check(struct device *device, struct probe probe, int count);

#ifdef __cplusplus
}
#endif
