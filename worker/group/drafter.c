#include "worker/group/drafter.h"

#include <inttypes.h>
#include <stdio.h>

#include "worker/base/file.h"
#include "worker/hub/hub.h"
#include "worker/model/draft_config.h"
#include "worker/model/fingerprint.h"
#include "worker/model/layout.h"
#include "worker/model/shard.h"

enum {
  NGRAM_DRAFTS = 7,
  MODEL_DRAFTS = 4,
  // Over all of a step's rounds. A fuller step is bound by arithmetic, where drafts only add work.
  STEP_DRAFTS = 32,
};

static bool names_model(const struct group_options *options) {
  return group_options_speculate(options) && strcmp(options->drafter, "ngram") != 0;
}

static bool check_options(const struct group_options *options, struct error *error) {
  if (options->draft_rounding != ROUND_NEVER)
    return error_input(error, "--draft-quantization needs --speculate with a model");
  return !options->draft_count || group_options_speculate(options) ||
         error_input(error, "--speculate-tokens needs --speculate");
}

static int usual_draft_count(const struct model_config *config) {
  if (!config) return NGRAM_DRAFTS;
  return config->draft_head.kind == DRAFT_HEAD_BLOCK ? draft_config_most_drafts(config)
                                                     : MODEL_DRAFTS;
}

struct draft_limits drafter_limits(const struct drafter *drafter,
                                   const struct group_options *options) {
  if (!group_options_speculate(options)) return (struct draft_limits){0};
  const struct model_config *config = drafter->config;
  int count = options->draft_count ? options->draft_count : usual_draft_count(config);
  int block_tokens = config ? draft_config_block_tokens(config, count) : 0;
  return (struct draft_limits){.per_round = count,
                               .per_step = STEP_DRAFTS,
                               .has_model = config != NULL,
                               .block_tokens = block_tokens};
}

// Asked for the config too, the hub would refuse all but a whole model's.
static bool find_weights(const char *name, const char *folder, struct error *error) {
  char *same_folder = hub_resolve(name, HUB_WEIGHTS, error);
  bool is_found = same_folder != NULL;
  free(same_folder);
  if (!draft_config_is_head(folder)) return is_found;
  if (is_found && (file_exists(folder, WEIGHTS_FILE) || file_exists(folder, INDEX_FILE)))
    return true;
  if (is_found) error_input(error, "%s has no " WEIGHTS_FILE, name);
  // The usual remedy for a pickle is to load it in transformers, which knows no heads.
  struct error cause = *error;
  return cause.kind == ERROR_INPUT &&
         error_input(error,
                     "%s; for a head in a pickle, call safetensors.torch.save_file(torch.load("
                     "'pytorch_model.bin', 'cpu'), '" WEIGHTS_FILE "')",
                     cause.message);
}

bool drafter_find(struct drafter *drafter, const struct group_options *options, bool needs_weights,
                  struct error *error) {
  if (!names_model(options)) return check_options(options, error);
  drafter->folder = hub_resolve(options->drafter, HUB_CONFIG, error);
  if (!drafter->folder) return error_prefix(error, "--speculate takes off, ngram or a model");
  return !needs_weights || find_weights(options->drafter, drafter->folder, error) ||
         error_prefix(error, "--speculate");
}

static bool check_draft_count(const struct model_config *config, int count, struct error *error) {
  int most = draft_config_most_drafts(config);
  return count <= most ||
         error_input(error, "a block_size of %d gives at most %d drafts; lower --speculate-tokens",
                     config->draft_head.block_size, most);
}

static bool ask_rounding(struct model_config *config, enum format_kind kind, struct error *error) {
  return quantization_ask(&config->quantization, kind, error) ||
         error_input(error, "--draft-quantization %s takes a checkpoint that is not yet quantised",
                     format_name(kind));
}

bool drafter_read_config(struct drafter *drafter, const struct group_options *options,
                         const struct model_config *target, struct error *error) {
  if (!drafter->folder) return true;
  struct model_config *config = drafter->config = NEW(struct model_config, 1);
  return (draft_config_load(drafter->folder, target, config, error) &&
          check_draft_count(config, options->draft_count, error) &&
          ask_rounding(config, rounding_format(options->draft_rounding), error) &&
          shard_check(config, MAX(options->rank_count, options->shard_of), error)) ||
         error_prefix(error, "--speculate");
}

bool drafter_open(struct drafter *drafter, const struct group_options *options,
                  struct error *error) {
  if (!drafter->config) return true;
  drafter->checkpoint = options->random_weights
                            ? checkpoint_random(drafter->config)
                            : checkpoint_open(drafter->folder, drafter->config, error);
  return drafter->checkpoint || error_prefix(error, "--speculate");
}

bool drafter_describe(const struct drafter *drafter, const struct group_options *options,
                      char *text, size_t size, struct error *error) {
  snprintf(text, size, "%s", group_options_speculate(options) ? "ngram" : "off");
  if (!drafter->config) return true;
  uint64_t weights;
  if (!fingerprint_weights(drafter->config, drafter->checkpoint, &weights, error)) return false;
  snprintf(text, size, "the model %016" PRIx64,
           hash_step(fingerprint_config(drafter->config), weights));
  return true;
}

void drafter_free(struct drafter *drafter) {
  if (drafter->checkpoint) checkpoint_close(drafter->checkpoint);
  free(drafter->config);
  free(drafter->folder);
}
