// What the CUDA back end's files share.
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/attention_layout.h"
#include "kernels/cuda/scratch.h"
#include "kernels/cuda/speculate/speculate.h"
#include "kernels/formats/matrix.h"
#include "kernels/formats/packed.h"
#include "kernels/formats/scaled.h"

#define CUDA_CHECK(call) cuda_check(call, #call)
void cuda_check(cudaError_t status, const char *call);

struct cuda_device {
  struct device device;
  cudaStream_t stream;
  int sm_count, sharer_count;
  size_t sm_shared_bytes, block_shared_bytes; // The most shared memory that each can have.
  bool is_hopper_or_later;                    // With dependent launch and bulk copies.
  bool has_warpgroups;                        // `wgmma`, which only Hopper has.
  bool next_may_overlap; // Whether the next kernel may start before the last one ends.
  struct cuda_scratch scratch;
  struct grouping routed; // By the last routing that was queued.
  struct cublas_state *cublas;
};

static inline struct cuda_device *cuda_of(struct device *device) {
  return (struct cuda_device *)device;
}

// The stream, for a library to queue work on. Only a kernel of ours may be overlapped by the next.
static inline cudaStream_t cuda_lend_stream(struct device *device) {
  cuda_of(device)->next_may_overlap = false;
  return cuda_of(device)->stream;
}

extern const struct kernels CUDA_KERNELS;

bool cuda_pack(struct device *device, void *to, const uint16_t *values, int row_count, int columns,
               void *room);
void cuda_embed(struct device *device, const struct batch *batch, const struct embedding *op);
void cuda_add(struct device *device, void *sum, const void *term, size_t count);
void cuda_scale(struct device *device, void *values, enum dtype dtype, size_t count, float factor);
void cuda_select_outputs(struct device *device, const struct batch *batch, void *out,
                         const void *in, int width);
void cuda_checksum(struct device *device, uint32_t *sum, const void *data, size_t bytes);

#ifdef __cplusplus
}
#endif
