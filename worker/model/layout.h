// The files of a Hugging Face checkpoint, and which of them hold its weights.
#pragma once

#include <jansson.h>

#include "worker/base/array.h"

#define CONFIG_FILE "config.json"
#define GENERATION_FILE "generation_config.json"
#define QUANTIZATION_FILE "hf_quant_config.json"
#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"
#define WEIGHTS_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"

enum { LAYOUT_MAX_FILES = 1000, LAYOUT_MAX_INDEX_BYTES = 16 << 20 };

struct layout {
  struct ARRAY_OF(const char *) files; // Distinct names, each directly within the folder.
  json_t *index;                       // NULL for a checkpoint of one file.
};

// Lists WEIGHTS_FILE where there is one, as transformers does, else the files that the index
// names, whether they exist or not. Free the layout after an error too.
bool layout_read(const char *folder, struct layout *layout, struct error *error);
void layout_free(struct layout *layout);

// Whether `folder` has an adapter, and no model's weights.
bool layout_is_adapter(const char *folder);

// Whether the index puts `tensor` in `file`.
bool layout_places(const struct layout *layout, const char *tensor, const char *file);
