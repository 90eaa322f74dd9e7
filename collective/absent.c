// Stands in for the GPUs' collectives in a build without CUDA, where no device could need them.
#include "collective/collective.h"

void nccl_set_environment(int rank, bool shares_gpu, bool is_on_loopback) {
  (void)rank, (void)shares_gpu, (void)is_on_loopback;
}

void nccl_describe_transports(char *text, size_t size) {
  if (size) *text = '\0';
}

struct collective *nccl_collective_open(struct device *device, struct transport ranks,
                                        size_t max_count) {
  (void)device, (void)ranks, (void)max_count;
  fatal("this program was built without CUDA");
}

struct collective *peer_collective_open(struct collective *wide, bool shares_gpu) {
  (void)wide, (void)shares_gpu;
  fatal("this program was built without CUDA");
}
