#include "worker/base/histogram.h"

#include <math.h>

// Finest where a GPU's steps fall.
const double HISTOGRAM_BOUNDS_S[HISTOGRAM_BUCKETS] = {
    0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1,
    0.15,  0.25,  0.5,   1,     2.5,    5,    10,    20,   40,   80,   300,   INFINITY};

void histogram_add(struct histogram *histogram, double duration_s) {
  int bucket = 0;
  while (duration_s > HISTOGRAM_BOUNDS_S[bucket]) bucket++;
  histogram->counts[bucket]++;
  histogram->sum_s += duration_s;
}
