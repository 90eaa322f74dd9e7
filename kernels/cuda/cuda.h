// What the CUDA back end's files share.
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/attention_layout.h"
#include "kernels/kernels.h"

#define CUDA_CHECK(call) cuda_check(call, #call)
void cuda_check(cudaError_t status, const char *call);

enum {
  FUSED_MAX_TOKENS = 16, // Above this, cuBLASLt projects.
  ONE_TOKEN_MAX_COLUMNS = 8192,
  SPLIT_MAX_HEADS = 16, // Query heads that one block of decode attention serves.
  SPLIT_MAX_PARTS = 64, // Of one sequence.
  SPLIT_WARPS_PER_SM = 8,
  SPLIT_STAGES = 3,       // Pages that each warp has in flight.
  SPLIT_RECORD_EXTRA = 4, // A record is a head's weighted values, then its maximum and sum, padded.
  SAMPLER_MAX_BLOCKS = 128, // For one output.
  FILTER_BINS = 2048,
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

// The tokens that may be drawn are within `max_gap` of the `best` adjusted logit.
struct filter {
  float best, max_gap;
  // Of a radix select under way: the gap's bits so far, and the weight still to be reached.
  unsigned prefix, target;
  float units_per_mass;
};

// What the sampler's kernels pass on to each other for one output.
struct sampler_scratch {
  unsigned arrivals, bins[FILTER_BINS]; // Zero between kernels.
  struct filter filter;
  struct candidate winner, of_block[SAMPLER_MAX_BLOCKS];
};

struct cuda_device {
  struct device device;
  cudaStream_t stream;
  int sm_count;
  size_t sm_shared_bytes, block_shared_bytes; // The most shared memory that each can have.
  bool is_hopper_or_later;                    // With dependent launch and bulk copies.
  bool next_may_overlap; // Whether the next kernel may start before the last one ends.
  int kv_head_count;

  // Scratch memory.
  void *normed;  // [token][hidden_size]
  void *ungated; // [token][2 * ffn_width]
  size_t ungated_bytes;
  struct split *splits;             // As many as the largest split_grid has.
  float *split_records;             // [split][head][head_size + SPLIT_RECORD_EXTRA]
  unsigned *split_arrivals;         // [split][KV head], zero between kernels.
  struct sampler_scratch *samplers; // [output]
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

void *cuda_allocate_zeros(struct device *device, size_t bytes);
struct split_grid cuda_split_grid(const struct cuda_device *cuda, int decode_count);

extern const struct kernels CUDA_KERNELS;

void cuda_embed(struct device *device, const struct batch *batch, const struct embedding *op);
void cuda_add(struct device *device, void *sum, const void *term, size_t count);
void cuda_select_outputs(struct device *device, const struct batch *batch, void *out,
                         const void *in, int width);
void cuda_checksum(struct device *device, uint32_t *sum, const void *data, size_t bytes);
void cuda_nominate(struct device *device, const struct batch *batch, const struct logits *logits,
                   struct candidate *candidates);
void cuda_elect(struct device *device, const struct batch *batch,
                const struct candidate *candidates, int rank_count);
void cuda_sample(struct device *device, const struct batch *batch, const struct logits *logits);

// Leaves each output's filter in its scratch, unless its temperature is zero.
void cuda_filter(struct cuda_device *cuda, const struct batch *batch, const struct logits *logits);

// The parts of `project`. The fused kernels need rows in pairs and columns in eights. That for one
// token also needs Hopper, and at most ONE_TOKEN_MAX_COLUMNS.
void cuda_project_one(struct cuda_device *cuda, const struct projection *op);
void cuda_project_few(struct cuda_device *cuda, const struct projection *op);
void cuda_rms_norm(struct cuda_device *cuda, void *out, const struct projection *op);
void cuda_gate(struct cuda_device *cuda, void *out, const void *in, size_t out_count);

// The projection without its norm or gate. The state is NULL if memory is short.
struct cublas_state *cublas_open(struct device *device);
void cublas_close(struct cublas_state *state);
void cublas_project(struct cuda_device *cuda, const struct projection *op);

// The parts of `attend`. Decodes and chunks need heads of size 64 or 128. All but the decodes need
// their tokens rotated and stored first.
void cuda_attend_decodes(struct cuda_device *cuda, const struct batch *batch,
                         const struct attention *op);
void cuda_rotate_and_store(struct cuda_device *cuda, const struct batch *batch,
                           const struct attention *op, int first_token);
void cuda_attend_chunks(struct cuda_device *cuda, const struct batch *batch,
                        const struct attention *op);
void cuda_attend_plainly(struct cuda_device *cuda, const struct batch *batch,
                         const struct attention *op);

#ifdef __cplusplus
}
#endif
