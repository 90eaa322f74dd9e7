// Which GPU each rank takes. It goes by the GPUs' identities and not their numbers, so it does not
// matter whether a launcher shows a process all of its host's GPUs, some, or one. Pure arithmetic.
#pragma once

#include "worker/control/control.h"

enum { PLACEMENT_MAX_GPUS = 64, PLACEMENT_ON_CPU = -1 };

// What a rank can use. With no GPUs, it runs on the CPU.
struct placement_view {
  char host[HOST_NAME_BYTES];
  int gpu_count;
  uint64_t gpu_ids[PLACEMENT_MAX_GPUS];
};

struct placement {
  int gpu;            // An index into the rank's view, or PLACEMENT_ON_CPU.
  int sharer_count;   // Ranks on the same GPU, or on the same host's CPU.
  int idle_gpu_count; // Of those in its view.
  bool group_shares_devices;
};

// Fills in a placement for each rank. Refuses a mix of GPUs and CPUs.
bool placement_assign(const struct placement_view *views, int rank_count, bool may_share_gpus,
                      struct placement *placements, struct error *error);
