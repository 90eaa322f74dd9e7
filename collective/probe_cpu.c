#include "collective/probe.h"

void probe_prepare_on_cpu(struct device *device, struct probe probe) {
  (void)device;
  uint32_t check = probe.counts->checks;
  for (size_t i = 0; i < probe.count; i++) {
    if (probe.gathers) {
      size_t at = probe.rank * probe.count + i;
      ((uint32_t *)probe.residual)[at] = probe_word(check, at);
    } else {
      ((float *)probe.partial_sums)[i] = probe_value(probe, probe_luck(check, i), probe.rank);
      ((float *)probe.residual)[i] = probe_value(probe, probe_luck(check, i), -1);
    }
  }
}

void probe_check_on_cpu(struct device *device, struct probe probe) {
  (void)device;
  uint32_t check = probe.counts->checks;
  for (size_t i = 0; i < probe.count * (probe.gathers ? probe.rank_count : 1); i++)
    probe.counts->is_wrong |=
        probe.gathers ? ((uint32_t *)probe.residual)[i] != probe_word(check, i)
                      : ((float *)probe.residual)[i] != probe_sum(probe, probe_luck(check, i));
  probe_count(probe.counts);
}
