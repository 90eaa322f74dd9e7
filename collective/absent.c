// Stands in for the GPUs' paths in a build without CUDA, where no device could need them.
#include "collective/nccl_library.h"
#include "collective/paths.h"
#include "collective/probe.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define ABSENT fatal("this program was built without CUDA")

int nccl_version(void) {
  return 0;
}

struct collective *nccl_open(struct device *device, struct bootstrap ranks, size_t max_count) {
  ABSENT;
}

struct collective *window_open(struct collective *nccl, struct error *why_not) {
  ABSENT;
}

struct collective *peer_open(struct collective *beneath, bool shares_gpus, struct error *why_not) {
  ABSENT;
}

void probe_prepare_on_gpu(struct device *device, struct probe probe) {
  ABSENT;
}

void probe_check_on_gpu(struct device *device, struct probe probe) {
  ABSENT;
}
