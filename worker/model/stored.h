// A checkpoint's files, with each tensor in its place in the model.
#pragma once

#include "worker/model/module.h"
#include "worker/model/quantised.h"

struct stored_module {
  const struct stored_tensor *parameters[PARAMETER_COUNT];
  struct quantised quantised; // In place of the weight, if it has codes.
};

struct stored_layer {
  struct stored_module modules[MODULE_COUNT];
  const struct stored_tensor *kv_scales[2]; // The keys' and the values', or NULL.
};

struct stored {
  struct safetensors *files;
  size_t file_count;
  struct stored_layer *layers; // The first also has the modules outside the layers.
  enum dtype dtype,
      scale_dtype; // Of all plain matrices, and of all scales. fp32 where they differ.
};

// As checkpoint_open. Close it after an error too.
bool stored_open(const char *folder, struct model_config *config, struct stored *stored,
                 struct error *error);
void stored_close(struct stored *stored);

static inline const struct stored_module *stored_module_of(const struct stored *stored,
                                                           struct weight_source source, int layer) {
  return &stored->layers[layer].modules[source.module];
}

static inline bool stored_is_quantised(const struct stored *stored, struct weight_source source,
                                       int layer) {
  return source.parameter == PARAMETER_WEIGHT &&
         stored_module_of(stored, source, layer)->quantised.parts[PART_CODES];
}
