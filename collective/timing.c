#include "collective/timing.h"

#include "worker/base/clock.h"

enum { SUMS_PER_ROUND = 16, ROUNDS = 8 };

struct round {
  struct collective *collective;
  void *residual;
  size_t count;
};

static void queue_round(void *context) {
  const struct round *round = context;
  for (int i = 0; i < SUMS_PER_ROUND; i++)
    collective_reduce_into(round->collective, round->residual, round->count);
}

double collective_time_sum_s(struct collective *collective, void *residual, size_t count) {
  struct device *device = collective->device;
  struct round round = {collective, residual, count};
  struct device_graph *graph =
      device->capture ? device->capture(device, queue_round, &round, NULL) : NULL;
  double started_s = 0;
  for (int i = 0; i <= ROUNDS; i++) {
    if (graph)
      device->replay(device, graph);
    else
      queue_round(&round);
    if (i > 0) continue;
    device_synchronize(device);
    started_s = clock_now_s();
  }
  device_synchronize(device);
  double elapsed_s = clock_now_s() - started_s;
  if (graph) device->drop_graphs(device);
  return elapsed_s / (ROUNDS * SUMS_PER_ROUND);
}
