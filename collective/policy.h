// Which of the faster paths are worth trying, and safe to. It looks at no device and no clock.
#pragma once

#include "collective/collective.h"
#include "collective/topology.h"

// In the order of --allreduce's values.
enum all_reduce_choice { ALL_REDUCE_AUTO, ALL_REDUCE_NCCL, ALL_REDUCE_PEER };

struct policy {
  enum all_reduce_choice choice;
  int rank_count;
  enum link farthest;
  int nccl_version;
};

// For PATH_WINDOW and PATH_PEER. What the environment tells NCCL about P2P holds for both.
bool policy_allows(struct policy policy, enum path path, struct error *why_not);
