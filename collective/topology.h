// How the ranks' devices are linked, as the NVIDIA driver's management library sees it.
#pragma once

#include <stdint.h>

#include "collective/bootstrap.h"

// Closest first.
enum link {
  LINK_SAME_GPU,
  LINK_NVLINK,
  LINK_PCIE,    // With peer-to-peer writes.
  LINK_HOST,    // Through the host's memory alone.
  LINK_UNKNOWN, // One host, whose driver has no management library.
  LINK_HIDDEN,  // One host, but a cgroup hides the other's GPU.
  LINK_NETWORK,
};

// Where a rank's device is. The CPU has an empty bus id.
struct seat {
  char host[256], bus_id[32];
};

struct topology {
  int rank_count;
  uint8_t *links;     // [from][to], each an enum link.
  enum link farthest; // Of them all.
  bool shares_gpus, hides_gpus;
};

// All ranks get the same.
struct topology topology_survey(const struct bootstrap *ranks, const struct seat *own);
void topology_free(struct topology *topology);

const char *link_name(enum link link);
