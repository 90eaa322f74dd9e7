// From a group's options and what the machine has, to its limits.
#pragma once

#include "kernels/device.h"
#include "worker/group/drafter.h"

bool sizing_step_limits(const struct group_options *options, const struct model_config *config,
                        const struct drafter *drafter, enum device_kind kind,
                        struct step_limits *limits, struct error *error);

struct capacity {
  int page_count, max_context;
};

// `pages_that_fit` is that of the rank with the least memory.
bool sizing_capacity(const struct group_options *options, const struct model_config *config,
                     enum device_kind kind, int64_t pages_that_fit, struct capacity *capacity,
                     struct error *error);

// The most that the ranks on one device may take together, whatever is free.
uint64_t sizing_allowed_bytes(const struct group_options *options, enum device_kind kind,
                              uint64_t card_bytes);
