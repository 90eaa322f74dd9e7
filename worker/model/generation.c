#include "worker/model/generation.h"

#include <float.h>
#include <limits.h>
#include <math.h>

#include "worker/base/file.h"
#include "worker/base/numbers.h"
#include "worker/model/layout.h"

static void add_eos_id(struct settings file, double id, int vocab_size,
                       struct generation_settings *generation) {
  if (id < 0 || id >= vocab_size) return; // Never sampled, so harmless.
  for (int i = 0; i < generation->eos_count; i++)
    if (generation->eos_ids[i] == id) return;
  if (generation->eos_count == MODEL_MAX_EOS_IDS)
    settings_refuse(file, "eos_token_id has more than the limit of %d ids", MODEL_MAX_EOS_IDS);
  else
    generation->eos_ids[generation->eos_count++] = (int32_t)id;
}

static void read_eos_ids(struct settings file, int vocab_size,
                         struct generation_settings *generation) {
  const json_t *ids = settings_get(file, "eos_token_id");
  if (!ids) return;
  bool listed = json_is_array(ids);
  for (size_t i = 0; i < (listed ? json_array_size(ids) : 1); i++) {
    const json_t *id = listed ? json_array_get(ids, i) : ids;
    double number = json_number_value(id);
    if (json_is_number(id) && number == floor(number))
      add_eos_id(file, number, vocab_size, generation);
    else
      settings_refuse(file, "eos_token_id must be a whole number or a list of them");
  }
}

static void read_generation(struct settings file, int vocab_size,
                            struct generation_settings *generation) {
  read_eos_ids(file, vocab_size, generation);
  double temperature = settings_number(file, "temperature", 1, 0, FLT_MAX);
  int top_k = settings_integer(file, "top_k", 0, -1, INT_MAX); // Some write -1 for off.
  generation->defaults = (struct generation_defaults){
      .temperature = settings_flag(file, "do_sample", true) ? (float)temperature : 0,
      .top_k = MAX(top_k, 0),
      // A top_p of zero keeps the best token alone, and so does the least above zero.
      .top_p = fmaxf((float)settings_number(file, "top_p", 1, 0, 1), FLT_MIN),
      .min_p = (float)settings_number(file, "min_p", 0, 0, 1),
      .repetition_penalty = (float)settings_number(file, "repetition_penalty", 1, FLT_MIN, FLT_MAX),
  };
}

void generation_read_config(struct settings file, const char *folder, int vocab_size,
                            int usual_eos_id, struct generation_settings *generation) {
  read_eos_ids(file, vocab_size, generation);
  if (settings_omit(file, "eos_token_id") && !file_exists(folder, GENERATION_FILE))
    add_eos_id(file, usual_eos_id, vocab_size, generation);
}

bool generation_load(const char *folder, int vocab_size, struct generation_settings *generation,
                     struct error *error) {
  struct settings file = {.fault = error};
  if (!settings_open(folder, GENERATION_FILE, &file)) return false;
  read_generation(file, vocab_size, generation);
  return settings_close(folder, GENERATION_FILE, file);
}
