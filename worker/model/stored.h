// A checkpoint's files, with each tensor in its place in the model.
#pragma once

#include "worker/model/module.h"
#include "worker/model/quantised.h"
#include "worker/model/stacked.h"

struct stored_module {
  const struct stored_tensor *parameters[PARAMETER_COUNT];
  struct quantised quantised; // In place of the weight, if it has codes.
};

struct stored_layer {
  struct stored_module modules[MODULE_COUNT];
  struct stored_module (*experts)[MODULE_EXPERT_DOWN - MODULE_EXPERT_GATE + 1];
  const struct stored_tensor *stacks[STACKED_PART_COUNT]; // In place of those.
  const struct stored_tensor *kv_scales[2];               // The keys' and the values', or NULL.
};

struct stored {
  struct safetensors *files;
  size_t file_count;
  int layer_count;
  struct stored_layer *layers; // The first also has the modules outside the layers.
  enum dtype dtype,
      scale_dtype; // Of all plain matrices, and of all scales. fp32 where they differ.
};

// As checkpoint_open. Close it after an error too.
bool stored_open(const char *folder, struct model_config *config, struct stored *stored,
                 struct error *error);
void stored_close(struct stored *stored);

static inline struct stored_module *stored_module_of(const struct stored *stored,
                                                     enum module module, int layer, int expert) {
  struct stored_layer *home = &stored->layers[layer];
  return module_is_per_expert(module) ? &home->experts[expert][module - MODULE_EXPERT_GATE]
                                      : &home->modules[module];
}

static inline bool stored_is_quantised(const struct stored *stored, struct weight_source source,
                                       int layer, int expert) {
  return source.parameter == PARAMETER_WEIGHT &&
         stored_module_of(stored, source.module, layer, expert)->quantised.parts[PART_CODES];
}

// The tensor in which a weight is stacked with the other experts', or NULL.
static inline const struct stored_tensor *stored_stack_of(const struct stored *stored,
                                                          enum weight_role role, int layer) {
  return weight_is_per_expert(role) ? stored->layers[layer].stacks[stacked_part_of(role)] : NULL;
}
