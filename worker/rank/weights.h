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

struct layer_weights {
  struct linear qkv;     // Split by head.
  struct linear out;     // Split by input. Only rank 0 has the bias.
  struct linear gate_up; // Split by channel, each gate row followed by its value row.
  struct linear down;    // Split by input. Only rank 0 has the bias.
  const void *query_norm, *key_norm;
  const float *kv_scales; // As in struct attention.
};

struct weights {
  struct matrix embedding; // Whole on every rank, which spares a collective.
  struct layer_weights *layers;
  int layer_count;
  struct linear head; // Split by vocabulary.
  const void *memory; // All of the above.
  uint64_t bytes;
  uint64_t streamed_bytes; // What a step reads: all but the embedding table.
  struct blocks blocks;
  struct loader loader;
};

struct precision {
  enum dtype weights, activations; // As in struct device.
  bool packs;                      // Those bf16 matrices that can be.
  bool widens;                     // Quantised matrices, to plain ones.
  bool narrows_kv;                 // To FP8.
};

static inline struct precision precision_of(const struct device *device) {
  return (struct precision){device->weight_dtype, device->activation_dtype, device->packs_weights,
                            !device_has_formats(device->kind), device->narrows_kv};
}

// The device memory that `shard` takes, if its matrices are as the config says and all can be
// packed.
uint64_t weights_bytes(const struct model_config *config, const struct shard *shard,
                       struct precision precision);

bool weights_load(struct weights *weights, const struct model_config *config,
                  const struct shard *shard, const struct checkpoint *checkpoint,
                  struct device *device, struct error *error);

// Whether a checkpoint of the same shape and dtype fits the formats that are in place.
bool weights_check(struct weights *weights, const struct checkpoint *checkpoint,
                   struct device *device, struct error *error);
// Replaces every value where it lies, so graphs stay good. An error leaves a mixture.
bool weights_fill(struct weights *weights, const struct checkpoint *checkpoint,
                  struct error *error);

void weights_free(struct weights *weights);
