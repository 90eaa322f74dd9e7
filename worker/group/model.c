#include "worker/group/model.h"

#include <inttypes.h>
#include <stdio.h>

#include "worker/base/log.h"
#include "worker/hub/sources.h"
#include "worker/model/adapter.h"
#include "worker/model/fingerprint.h"

bool group_fit_config(const struct group_options *options, struct model_config *config,
                      struct error *error) {
  model_config_fit_context(config, options->max_context);
  return quantization_ask(&config->quantization, group_options_rounding(options), error);
}

static bool load_config(const struct group_options *options, const struct model_sources *sources,
                        struct model_config *config, struct error *error) {
  // After QLoRA, the base that an adapter names is in a format that only trainers read.
  if (!model_config_load(sources->base, config, error))
    return sources->adapter &&
           error_prefix(error, "the adapter's base (to change it, give --model and --adapter)");
  return group_fit_config(options, config, error) &&
         shard_check(config, MAX(options->rank_count, options->shard_of), error);
}

// An adapter may change the size of the vocabulary, and untie the head.
static bool check_adapter(const char *folder, struct model_config *config, struct error *error) {
  struct overlay *adapter = adapter_open(folder, config, error);
  if (adapter) adapter->close(adapter);
  return adapter != NULL;
}

bool group_read_config(const struct group_options *options, struct model_config *config,
                       struct drafter *drafter, struct error *error) {
  struct model_sources sources;
  bool loaded = sources_resolve(options->model, options->adapter, HUB_CONFIG, &sources, error) &&
                load_config(options, &sources, config, error) &&
                (!sources.adapter || check_adapter(sources.adapter, config, error));
  sources_free(&sources);
  return loaded && drafter_find(drafter, options, false, error) &&
         drafter_read_config(drafter, options, config, error);
}

static bool find_folders(struct group *group, struct error *error) {
  const struct group_options *options = &group->team.options;
  unsigned files = HUB_CONFIG | (options->needs_no_text || group->team.rank ? 0 : HUB_TOKENIZER) |
                   (options->random_weights ? 0 : HUB_WEIGHTS);
  return sources_resolve(options->model, options->adapter, files, &group->sources, error) &&
         drafter_find(&group->drafter, options, !options->random_weights, error);
}

static void log_long_rope(const struct model_config *config, int context) {
  int limit = config->long_rope.short_context;
  if (limit && context > limit)
    log_warning("every request gets LongRoPE's long factors, which transformers uses only beyond "
                "%d tokens",
                limit);
  else if (limit && !context)
    log_info("the context is %d tokens; a longer --max-context switches to LongRoPE's long factors",
             config->max_context);
}

static bool open_base(struct group *group, const struct model_sources *sources,
                      struct error *error) {
  const struct group_options *options = &group->team.options;
  if (!load_config(options, sources, &group->config, error)) return false;
  bool says_tied = group->config.tied_embeddings;
  group->checkpoint = options->random_weights
                          ? checkpoint_random(&group->config)
                          : checkpoint_open(sources->base, &group->config, error);
  if (says_tied && !group->config.tied_embeddings && group->team.rank == 0)
    log_warning("%s sets tie_word_embeddings, but stores an lm_head that differs from the "
                "embedding; the stored head is used",
                sources->base);
  return group->checkpoint != NULL;
}

static bool open_checkpoint(struct group *group, struct error *error) {
  const struct model_sources *sources = &group->sources;
  if (!open_base(group, sources, error)) return false;
  if (sources->adapter &&
      !adapter_merge(sources->adapter, group->checkpoint, &group->config, error))
    return false;
  if (!drafter_read_config(&group->drafter, &group->team.options, &group->config, error) ||
      !drafter_open(&group->drafter, &group->team.options, error))
    return false;
  if (group->team.rank != 0) return true;
  if (sources->adapter) log_info("merging the adapter %s into %s", sources->adapter, sources->base);
  sources_log_unused(sources);
  model_config_log_caveats(&group->config);
  log_long_rope(&group->config, group->team.options.max_context);
  return true;
}

static bool compare_models(struct group *group, struct error *error) {
  struct trait traits[] = {{.name = "the fingerprint of the checkpoint's config"},
                           {.name = "the fingerprint of the checkpoint's weights"},
                           {.name = "--speculate"}};
  uint64_t weights = 0;
  bool is_read =
      fingerprint_weights(&group->config, group->checkpoint, &weights, error) &&
      drafter_describe(&group->drafter, &group->team.options, traits[2].value, TRAIT_BYTES, error);
  if (!group_agree(group, is_read, error)) return false;
  snprintf(traits[0].value, TRAIT_BYTES, "%016" PRIx64, fingerprint_config(&group->config));
  snprintf(traits[1].value, TRAIT_BYTES, "%016" PRIx64, weights);
  return control_compare(group->team.control, traits, COUNT_OF(traits), error);
}

// The launched processes download first, so that the ranks which they have spawned need not.
bool group_open_model(struct group *group, struct error *error) {
  bool is_spawned = group->team.options.is_spawned;
  return group_agree(group, is_spawned || find_folders(group, error), error) &&
         group_agree(group,
                     (!is_spawned || find_folders(group, error)) && open_checkpoint(group, error),
                     error) &&
         (group->team.options.rank_count == 1 || compare_models(group, error));
}
