// Kernels that show whether the one after them waits.
#pragma once

#include "kernels/cuda/cuda.h"

#ifdef __cplusplus
extern "C" {
#endif

// Lets its successor start at once, and copies milliseconds later.
void late_copy(struct device *device, void *to, const void *from, size_t bytes);

// Copies without awaiting its predecessor, as no kernel may.
void hasty_copy(struct device *device, void *to, const void *from, size_t bytes);

#ifdef __cplusplus
}
#endif
