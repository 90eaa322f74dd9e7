// A PEFT LoRA, merged into a checkpoint's weights as they are read.
#pragma once

#include "worker/model/checkpoint.h"

// Opens the adapter in `folder`, and checks it against the base that `config` describes. `config`
// then describes the merged model, whose vocabulary may differ and whose head may have come untied.
// Give the result to checkpoint_set_overlay, or close it. Returns NULL on error.
struct overlay *adapter_open(const char *folder, struct model_config *config, struct error *error);

// Opens the adapter likewise, and makes it the overlay of `base`.
bool adapter_merge(const char *folder, struct checkpoint *base, struct model_config *config,
                   struct error *error);
