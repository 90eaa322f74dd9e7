// What a PEFT adapter's adapter_config.json says.
#pragma once

#include "worker/model/settings.h"

enum { ADAPTER_MAX_RANK = 4096, ADAPTER_MAX_PATTERNS = 4096 };

struct adapter_config;

// Refuses by name every kind and option that is not merged. Returns NULL on error.
struct adapter_config *adapter_config_read(const char *folder, struct error *error);
void adapter_config_free(struct adapter_config *config);

struct lora_settings {
  int rank;
  float scale; // Of the product of the two factors.
  bool is_dora;
};

// For the module at `path`, such as "model.layers.0.mlp.up_proj".
bool adapter_config_lora(const struct adapter_config *config, const char *path,
                         struct lora_settings *lora, struct error *error);

// Whether the module is in modules_to_save, and so was trained as a copy with no tie to another.
bool adapter_config_copies(const struct adapter_config *config, const char *path);

// The model that the adapter was trained on, as --model would name it, to be freed. NULL if unsaid.
char *adapter_config_base(const struct adapter_config *config);
