// The weights that a config calls for, and their shapes.
#pragma once

#include "worker/model/checkpoint.h"

struct weight_shape {
  int dimension_count; // 0 where the model has no such weight.
  int rows, columns;
};

static inline bool weight_is_per_layer(enum weight_role role) {
  return role >= WEIGHT_ATTENTION_NORM;
}

// A matrix within the layers.
static inline bool weight_is_projection(enum weight_role role) {
  return (role >= WEIGHT_QUERY && role <= WEIGHT_OUT) ||
         (role >= WEIGHT_GATE && role <= WEIGHT_DOWN);
}

struct weight_shape weight_shape(const struct model_config *config, enum weight_role role);
