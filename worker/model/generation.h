// What a checkpoint says about generating with it: where a text ends, and how it is sampled.
#pragma once

#include <stdint.h>

#include "worker/model/settings.h"

enum {
  MODEL_MAX_EOS_IDS = 32,
  MODEL_MAX_BANNED_IDS = 4096,
  MODEL_MAX_STOPS = 32,
  MODEL_MAX_STOP_BYTES = 127,
};

// What a request gets for the sampling fields that it leaves unset.
struct generation_defaults {
  float temperature; // 0 is greedy.
  int top_k;         // 0 is off.
  float top_p, min_p, repetition_penalty;
};

struct generation_settings {
  int32_t eos_ids[MODEL_MAX_EOS_IDS]; // The union of both files', and the tokenizer's.
  int eos_count;
  struct generation_defaults defaults;

  // Set by generation_add_rules.
  int32_t banned_ids[MODEL_MAX_BANNED_IDS];
  int banned_count;
  char stops[MODEL_MAX_STOPS][MODEL_MAX_STOP_BYTES + 1];
  int stop_count;
};

// Takes what config.json has to say. `usual_eos_id` is the family's, or -1 if it has none.
void generation_read_config(struct settings file, const char *folder, int vocab_size,
                            int usual_eos_id, struct generation_settings *generation);

// Adds what generation_config.json has to say.
bool generation_load(const char *folder, int vocab_size, struct generation_settings *generation,
                     struct error *error);

struct model_config;

// Completes a loaded config's settings, once, for the rank that takes requests: adds bans, stop
// strings and the tokenizer's end id, which is negative for none. Warns of what is not applied.
void generation_add_rules(const char *folder, int32_t tokenizer_eos_id,
                          struct model_config *config);
