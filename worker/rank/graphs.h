// A rank's captured decode steps, for each bucket of batch sizes.
#pragma once

#include "worker/rank/feeder.h"
#include "worker/rank/forward.h"
#include "worker/rank/rank.h"

struct bucket_graphs {
  struct device_graph *by_tail[2]; // Whole steps, indexed by gathers_logits.
  struct device_graph *body;       // For a step with masks, whose short tail is queued eagerly.
};

// Returns an array, to be freed, that is indexed by a bucket's size. The graphs are the device's.
struct bucket_graphs *graphs_capture(const struct forward *forward, struct feeder *feeder,
                                     const struct rank_options *options);
