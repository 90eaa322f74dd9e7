// A model's weights, by their role in the forward pass. Nothing is read until it is asked for.
#pragma once

#include "worker/base/codes.h"
#include "worker/model/config.h"

// Matrices are [outputs, inputs], as PyTorch stores them. A vector of n values is [n, 1].
enum weight_role {
  WEIGHT_EMBEDDING,
  WEIGHT_FINAL_NORM,
  WEIGHT_HEAD,
  // Each layer has its own of these, down to the experts'.
  WEIGHT_ATTENTION_NORM,
  WEIGHT_QUERY,
  WEIGHT_KEY,
  WEIGHT_VALUE,
  WEIGHT_OUT,
  WEIGHT_QUERY_BIAS,
  WEIGHT_KEY_BIAS,
  WEIGHT_VALUE_BIAS,
  WEIGHT_OUT_BIAS,
  WEIGHT_QUERY_NORM,
  WEIGHT_KEY_NORM,
  WEIGHT_FFN_NORM,
  WEIGHT_GATE,
  WEIGHT_UP,
  WEIGHT_DOWN,
  WEIGHT_GATE_BIAS,
  WEIGHT_UP_BIAS,
  WEIGHT_DOWN_BIAS,
  // In a layer with experts, these take the place of the six above.
  WEIGHT_ROUTER,
  WEIGHT_SHARED_GATE,
  WEIGHT_SHARED_UP,
  WEIGHT_SHARED_DOWN,
  // Each expert has its own of these three.
  WEIGHT_EXPERT_GATE,
  WEIGHT_EXPERT_UP,
  WEIGHT_EXPERT_DOWN,
  // A draft head has at most one of each.
  WEIGHT_FEATURES,
  WEIGHT_FEATURE_NORM,
  WEIGHT_MARKOV_TABLE,
  WEIGHT_MARKOV_HEAD,
  WEIGHT_ROLE_COUNT,
};

struct range {
  int first, count;
};

// A rectangle of one weight.
struct weight_slice {
  enum weight_role role;
  int layer;
  struct range rows, columns;
  int expert;
};

struct checkpoint;

// Opens the safetensors files in `folder`, and checks that they hold exactly the tensors that
// `config` calls for, in the right shapes. A stored head that differs from the embedding unties
// the two in `config`, and a draft head's tensors tell what it borrows. Returns NULL on error.
struct checkpoint *checkpoint_open(const char *folder, struct model_config *config,
                                   struct error *error);

// Made-up weights in config->dtype. Each value depends only on its role, layer, expert, row and
// column.
struct checkpoint *checkpoint_random(const struct model_config *config);

void checkpoint_close(struct checkpoint *checkpoint);

// The precision of the plain matrices; fp32 where they differ.
enum dtype checkpoint_dtype(const struct checkpoint *checkpoint);

// The tensor that holds a weight, or the first expert's, to be freed.
char *checkpoint_weight_name(const struct checkpoint *checkpoint, enum weight_role role, int layer);

// Plain, fp8 or int4: as the weight is stored, or as it is rounded when it is read. A layer's
// experts are all alike.
struct format checkpoint_format(const struct checkpoint *checkpoint, enum weight_role role,
                                int layer);
// Likewise, as far as the config tells.
struct format checkpoint_announced_format(const struct model_config *config, enum weight_role role,
                                          int layer);

// Whether few rows of a weight may take many short reads.
bool checkpoint_may_transpose(const struct checkpoint *checkpoint, enum weight_role role,
                              int layer);

// What the FP8 cache divides a layer's keys and values by: 1 where the checkpoint does not say.
bool checkpoint_kv_scales(const struct checkpoint *checkpoint, int layer, float scales[2],
                          struct error *error);

// For a draft head with a vocabulary of its own: the target's id for each of its ids.
bool checkpoint_draft_ids(const struct checkpoint *checkpoint, int32_t *ids, struct error *error);
// For one that norms each feature: the weights of that norm.
bool checkpoint_feature_norm(const struct checkpoint *checkpoint, int feature, float *values,
                             struct error *error);

// Reads a slice of a quantised weight, not empty, in format_from its first column. Free `codes`
// after an error too. Thread-safe.
bool checkpoint_read_codes(const struct checkpoint *checkpoint, struct weight_slice slice,
                           struct codes *codes, struct error *error);

// Writes the values of `slice` to `out` as `dtype`, its rows `row_stride_bytes` apart and the gaps
// untouched. The config must call for the weight: a tied model has no WEIGHT_HEAD. Thread-safe.
bool checkpoint_read(const struct checkpoint *checkpoint, struct weight_slice slice,
                     enum dtype dtype, void *out, size_t row_stride_bytes, struct error *error);

// What stands between a checkpoint and its readers, and changes the weights: an adapter.
struct overlay {
  // As checkpoint_read, for a slice that is not empty. The layer is 0 outside the layers.
  bool (*read)(const struct overlay *overlay, const struct checkpoint *base,
               struct weight_slice slice, enum dtype dtype, void *out, size_t row_stride_bytes,
               struct error *error);
  void (*close)(struct overlay *overlay);
};

// From now on checkpoint_read asks `overlay`, which is closed with the checkpoint.
void checkpoint_set_overlay(struct checkpoint *checkpoint, struct overlay *overlay);

// As checkpoint_read, from beneath the overlay.
bool checkpoint_read_base(const struct checkpoint *checkpoint, struct weight_slice slice,
                          enum dtype dtype, void *out, size_t row_stride_bytes,
                          struct error *error);
