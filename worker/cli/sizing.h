// From a group's options and what the machine has, to its devices and limits.
#pragma once

#include "worker/cli/group_options.h"
#include "worker/rank/rank.h"

struct placement {
  enum device_kind kind;
  int gpu;          // This rank's.
  int sharer_count; // Ranks on the same GPU, or on the CPU.
};

// Rank 0 also logs what may surprise: a fall back to the CPU, or GPUs left idle.
bool sizing_place_rank(const struct group_options *options, int rank, struct placement *placement,
                       struct error *error);

bool sizing_step_limits(const struct group_options *options, const struct model_config *config,
                        enum device_kind kind, struct step_limits *limits, struct error *error);

struct capacity {
  int page_count, max_context;
};

// `pages_that_fit` is the poorest rank's.
bool sizing_capacity(const struct group_options *options, const struct model_config *config,
                     enum device_kind kind, int64_t pages_that_fit, struct capacity *capacity,
                     struct error *error);
