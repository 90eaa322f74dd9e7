// Attention on a GPU: a kernel for decode rows, one for chunks of prompts, and one for any shape.
#pragma once

#include "kernels/allotter.h"
#include "kernels/kernels.h"

struct cuda_device;

enum {
  SPLIT_MAX_HEADS = 16, // Query heads that one block of decode attention serves.
  SPLIT_MAX_PARTS = 64, // Of one sequence.
  SPLIT_WARPS_PER_SM = 8,
  SPLIT_STAGES = 3,       // Pages that each warp has in flight.
  SPLIT_RECORD_EXTRA = 4, // A record is a head's weighted values, then its maximum and sum, padded.
};

// Decode attention cuts a long sequence into parts, so that even a small batch fills the card.
struct __attribute__((aligned(16))) split {
  int32_t token;          // Negative for a split that this step does not use.
  int32_t slot, position; // The token's own, which here come in the same load.
  int16_t part, part_count;
};

// What decode attention launches for each KV head: a block of `warp_count` warps for each split.
struct split_grid {
  int warp_count;
  int spare_count; // Splits beyond one for each decode row.
};

struct attend_scratch {
  int kv_head_count;
  struct split *splits; // As many as the largest grid has.
  float *records;       // [split][head][head_size + SPLIT_RECORD_EXTRA]
  unsigned *arrivals;   // [split][KV head], zero between kernels.
};

// When blocks are few, the step waits for the slowest, so each gets an SM to itself. When they are
// many, two share an SM, so that one streams while the other starts or ends.
static inline struct split_grid split_grid_for(int sm_count, int kv_head_count, int decode_count) {
  int blocks_per_sm = decode_count * kv_head_count <= sm_count / 4 ? 1 : 2;
  int fill = blocks_per_sm * sm_count / kv_head_count;
  struct split_grid grid = {SPLIT_WARPS_PER_SM / blocks_per_sm,
                            MIN(fill, decode_count * SPLIT_MAX_PARTS)};
  return grid;
}

static inline struct attend_scratch attend_allot(struct allotter *allotter,
                                                 const struct kernel_limits *limits, int sm_count) {
  size_t count = (size_t)limits->decode_count +
                 split_grid_for(sm_count, limits->kv_head_count, limits->decode_count).spare_count;
  size_t record_bytes = (limits->head_size + SPLIT_RECORD_EXTRA) * sizeof(float);
  struct attend_scratch scratch;
  scratch.kv_head_count = limits->kv_head_count;
  scratch.splits = (struct split *)allot(allotter, count * sizeof(struct split));
  scratch.records = (float *)allot(allotter, count * limits->head_count * record_bytes);
  scratch.arrivals =
      (unsigned *)allot_zeros(allotter, count * limits->kv_head_count * sizeof(unsigned));
  return scratch;
}

struct split_grid cuda_split_grid(const struct cuda_device *cuda, int decode_count);
void cuda_attend(struct device *device, const struct batch *batch, const struct attention *op);

// Its parts. Decodes and chunks need heads of size 64 or 128. All but the decodes need
// their tokens rotated and stored first.
void cuda_attend_decodes(struct cuda_device *cuda, const struct batch *batch,
                         const struct attention *op);
void cuda_rotate_and_store(struct cuda_device *cuda, const struct batch *batch,
                           const struct attention *op, int first_token);
void cuda_attend_chunks(struct cuda_device *cuda, const struct batch *batch,
                        const struct attention *op);
void cuda_attend_plainly(struct cuda_device *cuda, const struct batch *batch,
                         const struct attention *op);
