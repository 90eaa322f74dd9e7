// The sampler on a GPU.
#pragma once

#include "kernels/allotter.h"
#include "kernels/kernels.h"

struct cuda_device;

enum {
  SAMPLER_MAX_BLOCKS = 128, // For one output.
  FILTER_BINS = 2048,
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

static inline struct sampler_scratch *sampler_allot(struct allotter *allotter,
                                                    const struct kernel_limits *limits) {
  size_t bytes = limits->output_count * sizeof(struct sampler_scratch);
  return (struct sampler_scratch *)allot_zeros(allotter, bytes);
}

void cuda_set_penalties(struct device *device, struct penalty_state *of_slot, int vocab_size,
                        const struct penalty_entry *entries, int count);
void cuda_nominate(struct device *device, const struct batch *batch, const struct logits *logits,
                   struct candidate *candidates);
void cuda_elect(struct device *device, const struct batch *batch,
                const struct candidate *candidates, int rank_count);
void cuda_sample(struct device *device, const struct batch *batch, const struct logits *logits);

// Leaves each output's filter in its scratch, unless its temperature is zero.
void cuda_filter(struct cuda_device *cuda, const struct batch *batch, const struct logits *logits);
