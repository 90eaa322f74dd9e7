// Stands in for the CUDA back end in a build without it.
#include "kernels/device.h"

int cuda_device_count(struct error *why_none) {
  error_input(why_none, "this program was built without CUDA");
  return 0;
}

uint64_t cuda_device_identity(int ordinal) {
  fatal("there is no GPU %d in a build without CUDA", ordinal);
}

struct device *cuda_device_open(enum dtype checkpoint_dtype, int ordinal, struct error *error) {
  (void)checkpoint_dtype, (void)ordinal;
  cuda_device_count(error);
  return NULL;
}
