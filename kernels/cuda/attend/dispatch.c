// Which kernels carry out attention.
#include "kernels/cuda/cuda.h"

struct split_grid cuda_split_grid(const struct cuda_device *cuda, int decode_count) {
  return split_grid_for(cuda->sm_count, cuda->scratch.attend.kv_head_count, decode_count);
}

void cuda_attend(struct device *device, const struct batch *batch, const struct attention *op) {
  struct cuda_device *cuda = cuda_of(device);
  bool tuned = (op->head_size == 64 || op->head_size == 128) &&
               MIN(op->group_size, op->head_count) <= SPLIT_MAX_HEADS;
  if (!tuned) {
    cuda_rotate_and_store(cuda, batch, op, 0);
    cuda_attend_plainly(cuda, batch, op);
    return;
  }
  if (batch->decode_count) cuda_attend_decodes(cuda, batch, op);
  if (batch->chunk_count) {
    cuda_rotate_and_store(cuda, batch, op, batch->decode_count);
    cuda_attend_chunks(cuda, batch, op);
  }
}
