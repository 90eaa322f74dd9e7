// Stands in for NCCL in a build without CUDA, where no device could need it.
#include "collective/collective.h"

void nccl_set_environment(int rank, bool shares_gpu) {
  (void)rank, (void)shares_gpu;
}

struct collective *nccl_collective_open(struct device *device, struct transport transport) {
  (void)device, (void)transport;
  fatal("this program was built without NCCL");
}
