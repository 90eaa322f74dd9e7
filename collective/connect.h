// Builds a group's collective from the paths that prove themselves on this machine, at this start.
#pragma once

#include "collective/policy.h"

struct connect_options {
  enum all_reduce_choice choice;
  const struct topology *topology;
  size_t max_count;
  void *scratch; // On the device, with room for `max_count` activations.
  bool uses_graphs;
  double timeout_s; // For NCCL to connect, which takes longer the more hosts there are.
};

enum path_state {
  PATH_NOT_FOR_DEVICE,
  PATH_PASSED_OVER, // The options or the machine rule it out.
  PATH_FAILED,
  PATH_PROVED,
};

struct path_outcome {
  enum path_state state;
  struct error why_not;
};

// All ranks call this together, and get the same outcomes. A path that fails its proof is left out,
// with a warning. If the bottom one does, this returns NULL.
struct collective *collective_connect(struct device *device, struct bootstrap ranks,
                                      const struct connect_options *options,
                                      struct path_outcome outcomes[PATH_COUNT],
                                      struct error *error);

// For a rank that has no others.
struct collective *collective_alone(struct device *device, size_t max_count);
