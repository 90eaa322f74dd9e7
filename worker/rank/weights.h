// One rank's shard of the weights, on its device.
#pragma once

#include "worker/model/shard.h"
#include "worker/rank/loader.h"

// A projection's weights, with the norm that comes before it. Bias and norm may be NULL.
struct linear {
  const void *norm;
  struct matrix weight;
  const void *bias;
};

// A layer's routed experts, split as its dense network would be, or dealt whole.
struct expert_weights {
  const void *norm;
  struct matrix router; // Whole on every rank.
  struct expert_matrices gate_up, down;
};

struct layer_weights {
  struct linear qkv;     // Split by head.
  struct linear out;     // Split by input. Only rank 0 has the bias.
  struct linear gate_up; // Split by channel, each gate row followed by its value row.
  struct linear down;    // Split by input. Only rank 0 has the bias.
  // A layer has the two above, or experts, or both: then those two are its shared expert.
  bool has_dense, has_experts;
  struct expert_weights experts;
  const void *query_norm, *key_norm;
  const float *kv_scales; // As in struct attention.
};

// What a draft head has beside a model's weights. All but the last is whole on every rank.
struct draft_head_weights {
  struct matrix features[DRAFT_HEAD_MAX_FEATURES]; // One for each layer that it reads.
  const void *feature_norm;
  const void *embedding_norm; // EAGLE's, whose layer has no norm over all its input.
  struct matrix markov_table, markov_head;
};

struct weights {
  struct matrix embedding; // Whole on every rank, which spares a collective.
  struct layer_weights *layers;
  int layer_count;
  struct linear head; // Split by vocabulary.
  struct draft_head_weights draft_head;
  const void *memory; // All of the above.
  uint64_t bytes;
  uint64_t streamed_bytes; // What every step reads: all but the embedding table and the experts.
  uint64_t expert_bytes;
  struct blocks blocks;
  struct loader loader;
};

struct precision {
  enum dtype weights, activations; // As in struct device.
  bool packs;                      // Those bf16 matrices that can be.
  bool narrows_kv;                 // To FP8.
};

static inline struct precision precision_of(const struct device *device) {
  return (struct precision){device->weight_dtype, device->activation_dtype, device->packs_weights,
                            device->narrows_kv};
}

static inline bool precision_packs(struct precision precision) {
  return precision.packs && precision.weights == DTYPE_BF16;
}

struct weight_sizes {
  uint64_t bytes;
  // What a step reads for one token, on average where experts are dealt whole; and for so many that
  // every expert is chosen.
  uint64_t token_read_bytes, most_read_bytes;
};

// What `shard` takes of a device, if its matrices are as the config says and all can be packed.
struct weight_sizes weights_sizes(const struct model_config *config, const struct shard *shard,
                                  struct precision precision);

bool weights_load(struct weights *weights, const struct model_config *config,
                  const struct shard *shard, const struct checkpoint *checkpoint,
                  struct device *device, struct error *error);

// Whether a checkpoint of the same shape and dtype fits the formats that are in place.
bool weights_check(struct weights *weights, const struct checkpoint *checkpoint,
                   struct error *error);
// Replaces every value where it lies, so graphs stay good. An error leaves a mixture.
bool weights_fill(struct weights *weights, const struct checkpoint *checkpoint,
                  struct error *error);

void weights_free(struct weights *weights);
