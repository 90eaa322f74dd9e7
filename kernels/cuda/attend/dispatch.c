// Which kernels carry out attention.
#include "kernels/cuda/cuda.h"

// When blocks are few, the step waits for the slowest, so each gets an SM to itself. When they are
// many, two share an SM, so that one streams while the other starts or ends. That takes more parts,
// which cost the more to merge the more heads a block has.
struct split_grid cuda_split_grid(const struct cuda_device *cuda, const struct batch *batch,
                                  int head_count, int kv_head_count, int group_size,
                                  bool has_fp8_cache) {
  int heads = MIN(group_size, head_count), slice_tokens = MAX(SPLIT_MAX_QUERIES / heads, 1);
  int block_count = kv_head_count * CEIL_DIV(batch->decode_width, slice_tokens);
  int few_blocks = cuda->sm_count * MIN(MAX(heads, 2), SPLIT_FEW_QUERIES) / SPLIT_FEW_QUERIES;
  int blocks_per_sm = batch->decode_count * block_count <= few_blocks ? 1 : SPLIT_MAX_BLOCKS_PER_SM;
  bool has_few_queries = batch->decode_width == 1 && heads <= SPLIT_FEW_QUERIES;
  // Pages of FP8 leave room for twice the warps, if their registers do.
  int warps_per_sm = has_fp8_cache && has_few_queries ? SPLIT_MAX_WARPS : SPLIT_MAX_WARPS / 2;
  int fill = blocks_per_sm * cuda->sm_count / block_count;
  return (struct split_grid){slice_tokens, block_count, warps_per_sm / blocks_per_sm,
                             MIN(fill, batch->decode_count * SPLIT_MAX_PARTS), has_few_queries};
}

void cuda_attend(struct device *device, const struct batch *batch, const struct attention *op) {
  struct cuda_device *cuda = cuda_of(device);
  bool tuned = (op->head_size == 64 || op->head_size == 128) &&
               MIN(op->group_size, op->head_count) <= SPLIT_MAX_QUERIES;
  if (!tuned || !op->out) {
    cuda_rotate_and_store(cuda, batch, op, 0);
    if (op->out) cuda_attend_plainly(cuda, batch, op);
    return;
  }
  if (batch->chunk_count) {
    cuda_rotate_and_store(cuda, batch, op, batch->decode_count * batch->decode_width);
    cuda_attend_chunks(cuda, batch, op);
  }
  if (batch->decode_count) cuda_attend_decodes(cuda, batch, op);
}
