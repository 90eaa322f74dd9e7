// The weights that a config calls for: their shapes, and their names in a checkpoint.
#pragma once

#include "worker/model/checkpoint.h"

enum { WEIGHT_NAME_BYTES = 64 };

struct weight_shape {
  int dimension_count; // 0 where the model has no such weight.
  int rows, columns;
};

struct weight_name {
  char text[WEIGHT_NAME_BYTES];
};

static inline bool weight_is_per_layer(enum weight_role role) {
  return role >= WEIGHT_ATTENTION_NORM;
}

struct weight_shape weight_shape(const struct model_config *config, enum weight_role role);
struct weight_name weight_name(enum weight_role role, int layer);

// The inverse of weight_name. The layer is 0 for a weight outside the layers.
bool weight_parse_name(const char *name, enum weight_role *role, int *layer);
