// What an adapter's tensors do to each module of its base.
#pragma once

#include "worker/model/adapter_config.h"
#include "worker/model/lora.h"
#include "worker/model/module.h"

struct change {
  const struct stored_tensor
      *whole[PARAMETER_COUNT]; // Each takes the base's place, if it is there.
  struct lora lora;            // Comes on top of that, if it has an `a`.
};

struct layer_changes {
  struct change modules[MODULE_COUNT];
};

// Fills in `layers`, which start out zeroed; the first also has the modules outside the layers.
// Turns `config` from the base's into the merged model's.
bool adapter_tensors_sort(const struct safetensors *file, const struct adapter_config *settings,
                          struct model_config *config, struct layer_changes *layers,
                          struct error *error);
