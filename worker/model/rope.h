// Rotary position embeddings: from the settings in config.json to a table of frequencies.
#pragma once

#include "worker/model/config.h"
#include "worker/model/family.h"

// Given head_size and max_context, fills in all that `config` has on RoPE. Linear and YaRN
// scaling also raise max_context to the length that they stretch the model to.
void rope_read(struct settings file, const struct family *family, struct model_config *config);
