// Attention on a GPU: a kernel for decode rows, one for chunks of prompts, and one for any shape.
#pragma once

#include "kernels/allotter.h"
#include "kernels/kernels.h"

struct cuda_device;

enum {
  SPLIT_MAX_QUERIES = 16, // That one block of decode attention serves: heads times tokens.
  SPLIT_MAX_PARTS = 64,   // Of one sequence.
  SPLIT_MAX_HEAD_SIZE = 128,
  SPLIT_FEW_QUERIES = 8, // These take half the registers.
  SPLIT_MAX_WARPS = 16,  // In an SM.
  SPLIT_MAX_BLOCKS_PER_SM = 2,
  SPLIT_STAGES = 3,       // Pages that each warp has in flight.
  SPLIT_RECORD_EXTRA = 4, // A record is a query's weighted values, then its level and sum, padded.
};

// Decode attention cuts a long sequence into parts, so that even a small batch fills the card.
struct __attribute__((aligned(16))) split {
  int16_t token, token_count; // Of its row. Negative for a split that this step does not use.
  int32_t position;           // The first token's, which here comes in the same load.
  int16_t slot;
  int16_t part, part_count;
  int16_t first_record; // If there are several parts: how many of such come before these.
};

// What decode attention launches. Each split has a block for each KV head and slice of its row.
struct split_grid {
  int slice_tokens, block_count;
  int warp_count;       // Of a block.
  int spare_count;      // Splits beyond one for each decode row.
  bool has_few_queries; // A block has at most SPLIT_FEW_QUERIES.
};

struct attend_scratch {
  struct split *splits; // As many as the largest grid has.
  float *records;       // [part][block][SPLIT_MAX_QUERIES][head_size + SPLIT_RECORD_EXTRA]
  unsigned *arrivals;   // [part][block], zero between kernels.
};

static inline struct attend_scratch attend_allot(struct allotter *allotter,
                                                 const struct kernel_limits *limits, int sm_count) {
  enum { RECORD_BYTES = (SPLIT_MAX_HEAD_SIZE + SPLIT_RECORD_EXTRA) * sizeof(float) };
  size_t spare_blocks = (size_t)SPLIT_MAX_BLOCKS_PER_SM * sm_count;
  struct attend_scratch scratch;
  scratch.splits =
      (struct split *)allot(allotter, (limits->decode_count + spare_blocks) * sizeof(struct split));
  scratch.records = (float *)allot(allotter, spare_blocks * SPLIT_MAX_QUERIES * RECORD_BYTES);
  scratch.arrivals = (unsigned *)allot_zeros(allotter, spare_blocks * sizeof(unsigned));
  return scratch;
}

struct split_grid cuda_split_grid(const struct cuda_device *cuda, const struct batch *batch,
                                  int head_count, int kv_head_count, int group_size,
                                  bool has_fp8_cache);
void cuda_attend(struct device *device, const struct batch *batch, const struct attention *op);

// Its parts. Decodes and chunks need heads of size 64 or 128. All but the decodes need
// their tokens rotated and stored first. In a step that has chunks, the decodes must follow them.
void cuda_attend_decodes(struct cuda_device *cuda, const struct batch *batch,
                         const struct attention *op);
void cuda_rotate_and_store(struct cuda_device *cuda, const struct batch *batch,
                           const struct attention *op, int first_token);
void cuda_attend_chunks(struct cuda_device *cuda, const struct batch *batch,
                        const struct attention *op);
void cuda_attend_plainly(struct cuda_device *cuda, const struct batch *batch,
                         const struct attention *op);
