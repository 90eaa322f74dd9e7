// Private to this package: what NCCL's two paths share.
#pragma once

#include <nccl.h>

#include "collective/paths.h"

#define NCCL_CHECK(call) nccl_check(call, #call)
void nccl_check(ncclResult_t status, const char *call);

struct nccl_collective {
  struct collective collective;
  ncclComm_t communicator;
};

static inline ncclComm_t nccl_communicator(struct collective *collective) {
  return ((struct nccl_collective *)collective)->communicator;
}

// The partial sums come in pages of this size, as a window needs.
static inline size_t nccl_buffer_bytes(const struct collective *collective) {
  return ROUND_UP(collective->max_count * dtype_bytes(collective->device->activation_dtype),
                  2 * MIB);
}
