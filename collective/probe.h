// Private to this package and its tests: operations that go before and after a collective, and know
// its right result. The values change every time, also when a graph replays them.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/kernels.h"

// On the device, and zero at first.
struct probe_counts {
  uint32_t checks, wrong_checks;
  uint32_t is_wrong; // The check that is under way.
};

struct probe {
  struct probe_counts *counts;
  void *partial_sums, *residual; // A gather's parts go in the residual's place.
  int rank, rank_count;
  bool gathers;
  size_t count; // Of activations in a sum, or of 32-bit words in each part.
};

// `prepare` writes this rank's input. On a GPU it does so late, and like our projections it lets
// the next kernel start at once. `check` counts the result as right or wrong.
void probe_prepare_on_cpu(struct device *device, struct probe probe);
void probe_check_on_cpu(struct device *device, struct probe probe);
void probe_prepare_on_gpu(struct device *device, struct probe probe);
void probe_check_on_gpu(struct device *device, struct probe probe);

ANYWHERE uint64_t probe_luck(uint32_t check, size_t index) {
  return hash_step((uint64_t)check << 40, index);
}

// Whole numbers so small that every partial sum is exact in bf16. The residual is rank -1's.
ANYWHERE float probe_value(struct probe probe, uint64_t luck, int rank) {
  uint32_t most = MAX(256 / (probe.rank_count + 1), 1);
  uint64_t bits = luck * (0x9e3779b97f4a7c15U * (uint64_t)(2 * rank + 3)) >> 32;
  return (float)(bits * (2 * most + 1) >> 32) - (float)most;
}

ANYWHERE float probe_sum(struct probe probe, uint64_t luck) {
  float sum = 0;
  for (int rank = -1; rank < probe.rank_count; rank++) sum += probe_value(probe, luck, rank);
  return sum;
}

// Half of a gather's words are all ones, which the peer path must not take for its flag.
ANYWHERE uint32_t probe_word(uint32_t check, size_t index) {
  uint64_t luck = probe_luck(check, index);
  return luck >> 63 ? UINT32_MAX : (uint32_t)luck;
}

ANYWHERE void probe_count(struct probe_counts *counts) {
  counts->checks++;
  counts->wrong_checks += counts->is_wrong;
  counts->is_wrong = 0;
}

#ifdef __cplusplus
}
#endif
