#include "worker/group/drafter.h"

#include <inttypes.h>
#include <stdio.h>

#include "worker/hub/hub.h"
#include "worker/model/draft_config.h"
#include "worker/model/fingerprint.h"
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

struct draft_limits drafter_limits(const struct group_options *options) {
  if (!group_options_speculate(options)) return (struct draft_limits){0};
  int usual_count = names_model(options) ? MODEL_DRAFTS : NGRAM_DRAFTS;
  return (struct draft_limits){.per_round =
                                   options->draft_count ? options->draft_count : usual_count,
                               .per_step = STEP_DRAFTS,
                               .has_model = names_model(options)};
}

bool drafter_find(struct drafter *drafter, const struct group_options *options, bool needs_weights,
                  struct error *error) {
  if (!names_model(options)) return check_options(options, error);
  drafter->folder =
      hub_resolve(options->drafter, HUB_CONFIG | (needs_weights ? HUB_WEIGHTS : 0), error);
  return drafter->folder || error_prefix(error, "--speculate takes off, ngram or a model");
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
