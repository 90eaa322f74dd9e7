// Private to this package and its tests: how each path is opened. All ranks do that together, and
// get the same outcome.
#pragma once

#include "collective/collective.h"

enum { PEER_MAX_RANKS = 8 };

// For ranks on the CPU, and for a rank that is alone on any device.
struct collective *host_open(struct device *device, struct bootstrap ranks, size_t max_count);

struct collective *nccl_open(struct device *device, struct bootstrap ranks, size_t max_count);

// These go on top of another, and return NULL where the machine does not allow them.
struct collective *window_open(struct collective *nccl, struct error *why_not);
struct collective *peer_open(struct collective *beneath, bool shares_gpus, struct error *why_not);

// The start of such a path, which as yet takes no message.
struct collective collective_over(struct collective *beneath, enum path path);
