#include "worker/model/draft_config.h"

#include <string.h>

#include "worker/base/drafts.h"
#include "worker/base/numbers.h"
#include "worker/model/draft_head.h"
#include "worker/model/layout.h"

// Drafters that read their target's hidden states. Some call themselves LlamaForCausalLM, and only
// a key gives them away. The first to match counts.
static const struct head {
  const char *name, *in_type, *key;
  draft_head_reader *read; // NULL if it is not supported.
} HEADS[] = {
    {"DFlash 2", "dflash2", NULL, NULL},
    {"XPress", "xpress", NULL, NULL},
    {"P-EAGLE", "peagle", NULL, NULL},
    {"MTP", "mtp", NULL, NULL},
    {"DSpark", "dspark", NULL, draft_head_read_dspark},
    {"DFlash", "dflash", "dflash_config", draft_head_read_dflash},
    {"EAGLE-3", "eagle3", "draft_vocab_size", draft_head_read_eagle},
    {"EAGLE-1 and EAGLE-2", "eagle", NULL, NULL},
    {"Medusa", "medusa", "medusa_num_heads", NULL},
};

// NULL for a whole model.
static const struct head *find_head(struct settings file) {
  const char *types[] = {plain_string(json_array_get(settings_get(file, "architectures"), 0)),
                         plain_string(settings_get(file, "speculators_model_type")),
                         plain_string(settings_get(file, "model_type"))};
  for (const struct head *head = HEADS; head < HEADS + COUNT_OF(HEADS); head++) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
      if (types[i] && strcasestr(types[i], head->in_type)) return head;
    if (head->key && settings_get(file, head->key)) return head;
  }
  return NULL;
}

bool draft_config_is_head(const char *folder) {
  struct settings file = {.fault = &(struct error){0}};
  if (!settings_open(folder, CONFIG_FILE, &file)) return false;
  bool is_head = find_head(file) != NULL;
  return settings_close(folder, CONFIG_FILE, file) && is_head;
}

// Leaves the config as it is unless the folder holds a head.
static bool load_head(const char *folder, const struct model_config *target,
                      struct model_config *config, struct error *error) {
  *error = (struct error){0};
  struct settings file = {.fault = error};
  if (!settings_open(folder, CONFIG_FILE, &file)) return false;
  const struct head *head = find_head(file);
  if (head && head->read)
    head->read(file, folder, target, config);
  else if (head)
    settings_refuse(file,
                    "%s drafters are not supported, only EAGLE-3, DFlash, DSpark and whole models",
                    head->name);
  return settings_close(folder, CONFIG_FILE, file);
}

static bool load_model(const char *folder, const struct model_config *target,
                       struct model_config *config, struct error *error) {
  return model_config_load(folder, config, error) &&
         (config->vocab_size == target->vocab_size ||
          error_input(error, "%s has a vocab_size of %d, and the model's is %d", folder,
                      config->vocab_size, target->vocab_size));
}

bool draft_config_load(const char *folder, const struct model_config *target,
                       struct model_config *config, struct error *error) {
  *config = (struct model_config){0};
  if (!load_head(folder, target, config, error)) return false;
  if (!config->draft_head.kind && !load_model(folder, target, config, error)) return false;
  model_config_fit_context(config, target->max_context);
  config->only_drafts = true;
  return true;
}

int draft_config_most_drafts(const struct model_config *config) {
  const struct draft_head *head = &config->draft_head;
  return head->kind == DRAFT_HEAD_BLOCK ? MIN(head->block_size - head->first_draft_row, MAX_DRAFTS)
                                        : MAX_DRAFTS;
}

int draft_config_block_tokens(const struct model_config *config, int draft_count) {
  const struct draft_head *head = &config->draft_head;
  return head->kind == DRAFT_HEAD_BLOCK ? head->first_draft_row + draft_count : 0;
}
