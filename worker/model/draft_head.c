#include "worker/model/draft_head.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "worker/base/numbers.h"

#define LAYER_SECTION "transformer_layer_config"

enum { USUAL_MARKOV_RANK = 256 };

static bool is_from_speculators(struct settings file) {
  return settings_get(file, LAYER_SECTION) != NULL;
}

// Makers put a key at the top, or in a section.
static struct settings home_of(struct settings file, const char *section, const char *key) {
  return settings_get(file, key) ? file : settings_section(file, section);
}

static void require(struct settings file, const char *key, int found, int wanted) {
  if (found != wanted)
    settings_refuse(file, "%s is %d, and the model needs a drafter with %d", key, found, wanted);
}

static void require_if_set(struct settings file, const char *key, int wanted) {
  require(file, key, settings_integer(file, key, wanted, 0, INT_MAX), wanted);
}

// A head's layers have the windows that they are given, whatever their family.
static void read_windows(struct settings layers, struct model_config *config) {
  const json_t *types = settings_get(layers, "layer_types");
  for (int layer = 0; layer < config->layer_count; layer++) {
    const char *type = plain_string(json_array_get(types, (size_t)layer));
    if (type && strcmp(type, "sliding_attention") == 0)
      config->windows[layer] = settings_integer(layers, "sliding_window", 0, 1, MODEL_MAX_CONTEXT);
  }
}

// What all kinds have alike.
static void read_layers(struct settings file, const char *folder, const struct model_config *target,
                        struct model_config *config) {
  struct settings layers = is_from_speculators(file) ? settings_section(file, LAYER_SECTION) : file;
  const char *family = settings_text(layers, "model_type", "");
  if (strcmp(family, "llama") != 0 && strcmp(family, "qwen3") != 0)
    settings_refuse(file, "a draft head's model_type must be llama or qwen3, not \"%s\"", family);
  if (target->embedding_scale != 0)
    settings_refuse(file, "a draft head cannot read a model that has Granite's multipliers");
  json_object_del(layers.object, "architectures"); // Each trainer has its own word for a head.
  model_config_read(layers, folder, config);
  read_windows(layers, config);

  require(file, "hidden_size", config->hidden_size, target->hidden_size);
  require(file, "vocab_size", config->vocab_size, target->vocab_size);
  require_if_set(file, "target_hidden_size", target->hidden_size);
  require_if_set(file, "num_target_layers", target->layer_count);
  config->draft_head.target_vocab_size = config->vocab_size;
  config->vocab_size =
      settings_integer(file, "draft_vocab_size", config->vocab_size, 1, config->vocab_size);
  config->tied_embeddings = false;
}

// The list under `key` names the layers whose inputs are read, each less `shift`.
static void read_feature_layers(struct settings file, const char *key, int shift,
                                const struct model_config *target, struct draft_head *head) {
  const json_t *list = settings_get(file, key);
  size_t count = json_array_size(list);
  if (count < 1 || count > DRAFT_HEAD_MAX_FEATURES)
    settings_refuse(file, "%s must list 1 to %d layers", key, DRAFT_HEAD_MAX_FEATURES);
  int least = -shift, most = target->layer_count - 1 - shift;
  for (size_t i = 0; i < MIN(count, DRAFT_HEAD_MAX_FEATURES); i++) {
    const json_t *item = json_array_get(list, i);
    double id = json_number_value(item);
    if (json_is_number(item) && id >= least && id <= most && id == floor(id))
      head->feature_layers[head->feature_count++] = (int)id + shift;
    else
      settings_refuse(file, "%s must be whole numbers from %d to %d, for a model of %d layers", key,
                      least, most, target->layer_count);
  }
}

static void read_eagle_features(struct settings file, const struct model_config *target,
                                struct draft_head *head) {
  const char *key = "eagle_aux_hidden_state_layer_ids";
  struct settings home = home_of(file, "eagle_config", key);
  if (settings_get(home, key)) {
    read_feature_layers(home, key, 0, target, head);
    return;
  }
  const int usual[] = {2, target->layer_count / 2, target->layer_count - 3};
  if (target->layer_count < 3)
    settings_refuse(file, "%s is missing, and its default suits no model of %d layers", key,
                    target->layer_count);
  memcpy(head->feature_layers, usual, sizeof usual);
  head->feature_count = COUNT_OF(usual);
}

void draft_head_read_eagle(struct settings file, const char *folder,
                           const struct model_config *target, struct model_config *config) {
  read_layers(file, folder, target, config);
  require(file, "num_hidden_layers", config->layer_count, 1);
  if (settings_flag(file, "norm_before_fc", false))
    settings_refuse(file, "norm_before_fc is not supported");
  struct draft_head *head = &config->draft_head;
  head->kind = DRAFT_HEAD_EAGLE;
  head->borrows_embedding = !is_from_speculators(file);
  head->norms_each_feature = settings_flag(file, "fc_norm", false);
  head->norms_residual = settings_flag(file, "norm_before_residual", false);
  head->norms_output = settings_flag(file, "norm_output", false);
  read_eagle_features(file, target, head);
}

static struct settings block_home_of(struct settings file, const char *key) {
  return home_of(file, "dflash_config", key);
}

static int read_needed(struct settings file, const char *key, int min, int max) {
  struct settings home = block_home_of(file, key);
  if (!settings_get(home, key)) settings_refuse(file, "%s is missing", key);
  return settings_integer(home, key, min, min, max);
}

static void read_block(struct settings file, const char *folder, const struct model_config *target,
                       bool usually_predicts_next, struct model_config *config) {
  read_layers(file, folder, target, config);
  config->qk_norm = true; // The layers are Qwen3's, even where they are called Llama's.
  struct draft_head *head = &config->draft_head;
  head->kind = DRAFT_HEAD_BLOCK;
  head->borrows_embedding = true;
  head->borrows_lm_head = config->vocab_size == target->vocab_size;
  head->first_draft_row = !settings_flag(file, "sample_from_anchor", usually_predicts_next);
  head->block_size = read_needed(file, "block_size", 1 + head->first_draft_row, MODEL_MAX_CONTEXT);
  head->mask_id = read_needed(file, "mask_token_id", 0, target->vocab_size - 1);
  head->has_causal_window = !settings_flag(file, "sliding_window_non_causal", false);
  bool names_outputs = !is_from_speculators(file);
  const char *key = names_outputs ? "target_layer_ids" : "aux_hidden_state_layer_ids";
  read_feature_layers(block_home_of(file, key), key, names_outputs, target, head);
}

void draft_head_read_dflash(struct settings file, const char *folder,
                            const struct model_config *target, struct model_config *config) {
  read_block(file, folder, target, false, config);
}

void draft_head_read_dspark(struct settings file, const char *folder,
                            const struct model_config *target, struct model_config *config) {
  read_block(file, folder, target, true, config);
  struct draft_head *head = &config->draft_head;
  if (!is_from_speculators(file)) head->borrows_embedding = head->borrows_lm_head = false;
  const char *key = "markov_rank";
  head->markov_rank =
      settings_integer(block_home_of(file, key), key, USUAL_MARKOV_RANK, 0, MODEL_MAX_HIDDEN_SIZE);
  key = "markov_head_type";
  const char *type = settings_text(block_home_of(file, key), key, "vanilla");
  if (head->markov_rank && strcmp(type, "vanilla") != 0)
    settings_refuse(file, "%s \"%s\" is not supported, only vanilla", key, type);
}
