#include "worker/group/sizing.h"

#include "worker/base/log.h"

enum {
  CUDA_PREFILL_TOKENS = 4096,
  CPU_PREFILL_TOKENS = 256,
  // An unasked-for cache stops at these, so that a small model leaves its device to others.
  DEFAULT_MAX_PAGES = 1 << 20,
  DEFAULT_FULL_BATCHES = 4,
  HOST_MEMORY_DIVISOR = 4,
};

static int wanted_context(const struct group_options *options, const struct model_config *config) {
  return options->max_context ? options->max_context : config->max_context;
}

bool sizing_step_limits(const struct group_options *options, const struct model_config *config,
                        const struct drafter *drafter, enum device_kind kind,
                        struct step_limits *limits, struct error *error) {
  if (options->max_context > config->max_context)
    return error_input(error, "--max-context %d is beyond the model's %d", options->max_context,
                       config->max_context);
  if (options->kv_tokens && options->max_context > options->kv_tokens)
    return error_input(error, "--max-context %d does not fit --kv-tokens %d", options->max_context,
                       options->kv_tokens);
  int prefill_tokens = kind == DEVICE_CUDA ? CUDA_PREFILL_TOKENS : CPU_PREFILL_TOKENS;
  *limits = step_limits_for(options->max_batch, wanted_context(options, config),
                            options->prefill_tokens ? options->prefill_tokens : prefill_tokens);
  step_limits_add_drafts(limits, drafter_limits(drafter, options));
  return true;
}

bool sizing_capacity(const struct group_options *options, const struct model_config *config,
                     enum device_kind kind, int64_t pages_that_fit, struct capacity *capacity,
                     struct error *error) {
  int context = wanted_context(options, config);
  int64_t context_pages = CEIL_DIV(context, PAGE_TOKENS);
  int64_t pages = CEIL_DIV(options->kv_tokens, PAGE_TOKENS);
  long long tokens_that_fit = pages_that_fit * PAGE_TOKENS;
  if (pages_that_fit == 0)
    return error_input(error,
                       "no memory is left for the KV cache; raise --tp, or lower --max-batch");
  if (MAX(options->kv_tokens, options->max_context) > tokens_that_fit)
    return error_input(error, "only %lld tokens of KV cache fit; lower %s, or raise --tp",
                       tokens_that_fit, options->kv_tokens ? "--kv-tokens" : "--max-context");
  if (pages == 0) {
    pages = kind == DEVICE_CPU ? pages_that_fit / HOST_MEMORY_DIVISOR : pages_that_fit;
    pages = MIN(pages,
                MIN(context_pages * DEFAULT_FULL_BATCHES * options->max_batch, DEFAULT_MAX_PAGES));
    pages = MAX(pages, MIN(context_pages, pages_that_fit));
  }
  *capacity = (struct capacity){(int)pages, (int)MIN(context, pages * PAGE_TOKENS)};
  if (capacity->max_context < context)
    log_warning("the context is lowered from %d to %d tokens, which is all that the KV cache holds",
                context, capacity->max_context);
  return true;
}

uint64_t sizing_allowed_bytes(const struct group_options *options, enum device_kind kind,
                              uint64_t card_bytes) {
  if (kind == DEVICE_CPU || !options->gpu_memory_share) return UINT64_MAX;
  return (uint64_t)(options->gpu_memory_share * (double)card_bytes);
}
