// What a checkpoint says about generating with it: where a text ends, and how it is sampled.
#pragma once

#include <stdint.h>

#include "worker/model/settings.h"

enum { MODEL_MAX_EOS_IDS = 32 };

// What a request gets for the sampling fields that it leaves unset.
struct generation_defaults {
  float temperature; // 0 is greedy.
  int top_k;         // 0 is off.
  float top_p, min_p, repetition_penalty;
};

struct generation_settings {
  int32_t eos_ids[MODEL_MAX_EOS_IDS]; // The union of both files'.
  int eos_count;
  struct generation_defaults defaults;
};

// Takes what config.json has to say. `usual_eos_id` is the family's, or -1 if it has none.
void generation_read_config(struct settings file, const char *folder, int vocab_size,
                            int usual_eos_id, struct generation_settings *generation);

// Adds what generation_config.json has to say.
bool generation_load(const char *folder, int vocab_size, struct generation_settings *generation,
                     struct error *error);
