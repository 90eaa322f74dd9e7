#include "kernels/allotter.h"

#include "worker/base/memory.h"

struct allotter allotter_of(struct device *device) {
  return (struct allotter){.device = device, .value_bytes = dtype_bytes(device->activation_dtype)};
}

static void *checked(struct allotter *allotter, void *memory) {
  allotter->is_short |= !memory;
  return memory;
}

void *allot(struct allotter *allotter, size_t bytes) {
  struct device *device = allotter->device;
  allotter->bytes += bytes;
  return device ? checked(allotter, device->allocate(device, bytes)) : NULL;
}

void *allot_zeros(struct allotter *allotter, size_t bytes) {
  void *memory = allot(allotter, bytes);
  if (!memory) return NULL;
  char *zeros = NEW(char, bytes);
  allotter->device->upload(allotter->device, memory, zeros, bytes);
  free(zeros);
  return memory;
}

void *allot_activations(struct allotter *allotter, int token_count, int width) {
  return allot(allotter, (size_t)token_count * width * allotter->value_bytes);
}

void *allot_pinned(struct allotter *allotter, size_t bytes) {
  struct device *device = allotter->device;
  return device ? checked(allotter, device->allocate_pinned(device, bytes)) : NULL;
}
