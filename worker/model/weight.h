// The weights that a config calls for, and their shapes.
#pragma once

#include "worker/model/checkpoint.h"

struct weight_shape {
  int dimension_count; // 0 where the model has no such weight.
  int rows, columns;
};

static inline bool weight_is_per_layer(enum weight_role role) {
  return role >= WEIGHT_ATTENTION_NORM && role <= WEIGHT_EXPERT_DOWN;
}

static inline bool weight_is_per_expert(enum weight_role role) {
  return role >= WEIGHT_EXPERT_GATE && role <= WEIGHT_EXPERT_DOWN;
}

// A matrix within the layers, other than a router; or that of a draft head's features.
static inline bool weight_is_projection(enum weight_role role) {
  return (role >= WEIGHT_QUERY && role <= WEIGHT_OUT) ||
         (role >= WEIGHT_GATE && role <= WEIGHT_DOWN) ||
         (role >= WEIGHT_SHARED_GATE && role <= WEIGHT_FEATURES);
}

// A matrix whose rows are looked up by id.
static inline bool weight_is_table(enum weight_role role) {
  return role == WEIGHT_EMBEDDING || role == WEIGHT_MARKOV_TABLE;
}

struct weight_shape weight_shape(const struct model_config *config, enum weight_role role);

// How many such weights a layer has: none, one, or one for each expert. Those outside the layers
// count as the first layer's.
int weight_count(const struct model_config *config, enum weight_role role, int layer);

// A part of a weight that is cheap to read: all of a vector, and of a matrix the row `row`, or a
// patch from there on where that row would take a read for each value. The layer must have the
// weight.
struct weight_slice weight_sample(const struct model_config *config,
                                  const struct checkpoint *checkpoint, enum weight_role role,
                                  int layer, int row);
