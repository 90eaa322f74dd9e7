#include "worker/model/draft_config.h"

#include <string.h>

#include "worker/base/numbers.h"
#include "worker/model/layout.h"

// Drafters that read their target's hidden states. Some call themselves LlamaForCausalLM, and only
// a key gives them away. The first to match counts.
static const struct head {
  const char *name, *in_type, *key;
} HEADS[] = {
    {"DSpark", "dspark", NULL},
    {"DFlash", "dflash", "dflash_config"},
    {"EAGLE-3", "eagle3", "draft_vocab_size"},
    {"EAGLE", "eagle", NULL},
    {"Medusa", "medusa", "medusa_num_heads"},
};

static bool is_head(struct settings file, const struct head *head) {
  const char *types[] = {plain_string(json_array_get(settings_get(file, "architectures"), 0)),
                         plain_string(settings_get(file, "speculators_model_type")),
                         plain_string(settings_get(file, "model_type"))};
  for (size_t i = 0; i < COUNT_OF(types); i++)
    if (types[i] && strcasestr(types[i], head->in_type)) return true;
  return head->key && settings_get(file, head->key);
}

static bool refuse_heads(const char *folder, struct error *error) {
  *error = (struct error){0};
  struct settings file = {.fault = error};
  if (!settings_open(folder, CONFIG_FILE, &file)) return false;
  for (const struct head *head = HEADS; head < HEADS + COUNT_OF(HEADS); head++)
    if (is_head(file, head))
      settings_refuse(file, "%s drafters are not supported, only ngram and whole models",
                      head->name);
  return settings_close(folder, CONFIG_FILE, file);
}

bool draft_config_load(const char *folder, const struct model_config *target,
                       struct model_config *config, struct error *error) {
  if (!refuse_heads(folder, error) || !model_config_load(folder, config, error)) return false;
  model_config_fit_context(config, target->max_context);
  config->only_drafts = true;
  return config->vocab_size == target->vocab_size ||
         error_input(error, "%s has a vocab_size of %d, and the model's is %d", folder,
                     config->vocab_size, target->vocab_size);
}
