#include "worker/rank/weights.h"

#include <sys/mman.h>

#include "worker/base/log.h"
#include "worker/rank/recipe.h"

#define HUGE_PAGE_BYTES (2 * MIB)

static struct weight_sizes sizes_of(const struct recipe *recipe) {
  const struct mixture *mixture = &recipe->config->mixture;
  struct weights weights = recipe_place(recipe);
  weights_free(&weights);
  uint64_t chosen_bytes =
      weights.expert_bytes / MAX(mixture->expert_count, 1) * mixture->choice_count;
  return (struct weight_sizes){.bytes = weights.bytes,
                               .token_read_bytes = weights.streamed_bytes + chosen_bytes,
                               .most_read_bytes = weights.streamed_bytes + weights.expert_bytes};
}

struct weight_sizes weights_sizes(const struct model_config *config, const struct shard *shard,
                                  struct precision precision) {
  return sizes_of(&(struct recipe){.config = config, .shard = shard, .precision = precision});
}

// Faulting in small pages would take a CPU rank longer than reading its shard does.
static void prefer_huge_pages(char *memory, uint64_t bytes) {
  size_t lead_bytes = -(uintptr_t)memory % HUGE_PAGE_BYTES;
  if (bytes > lead_bytes) madvise(memory + lead_bytes, bytes - lead_bytes, MADV_HUGEPAGE);
}

static bool place_on(struct device *device, struct recipe recipe, struct weights *weights,
                     struct error *error) {
  uint64_t bytes = sizes_of(&recipe).bytes;
  char *memory = device->allocate(device, bytes);
  if (!memory)
    return error_failure(error, "%s has no room for %.1f GiB of weights", device->name,
                         (double)bytes / GIB);
  if (device->kind == DEVICE_CPU) prefer_huge_pages(memory, bytes);
  recipe.memory = memory;
  *weights = recipe_place(&recipe);
  return true;
}

static bool read_kv_scales(const struct weights *weights, const struct checkpoint *checkpoint,
                           struct device *upload_to, struct error *error) {
  for (int i = 0; i < weights->layer_count && weights->layers[i].kv_scales; i++) {
    float scales[2];
    if (!checkpoint_kv_scales(checkpoint, i, scales, error)) return false;
    if (upload_to)
      upload_to->upload(upload_to, (float *)weights->layers[i].kv_scales, scales, sizeof scales);
  }
  return true;
}

static void log_packing(const struct blocks *tried, uint64_t bytes) {
  int counts[2] = {0};
  for (size_t i = 0; i < tried->count; i++)
    if (tried->items[i].matrix.format.kind == FORMAT_PACKED)
      counts[tried->items[i].overflows] += tried->items[i].matrix_count;
  log_info("packed %d matrices without loss, and left %d plain that do not pack; the weights take "
           "%llu bytes",
           counts[false], counts[true], (unsigned long long)bytes);
}

static void log_quantization(const struct quantization *quantization, struct precision precision) {
  if (precision.narrows_kv) log_warning("rounding the KV cache to fp8, which is lossy");
  if (format_is_quantised(quantization->format) && quantization->dialect == DIALECT_NONE)
    log_warning("rounding the layers' matrices to %s, which is lossy; `lockstep bench quality` "
                "shows by how much",
                format_name(quantization->format.kind));
}

static const struct block *first_overflow(const struct blocks *blocks) {
  for (size_t i = 0; i < blocks->count; i++)
    if (blocks->items[i].overflows) return &blocks->items[i];
  return NULL;
}

static bool load_again(struct weights *weights, struct recipe recipe, struct error *error) {
  struct device *device = weights->loader.device;
  struct weights again;
  device->release(device, (void *)weights->memory);
  if (!place_on(device, recipe, &again, error)) return false;
  again.loader = weights->loader;
  weights_free(weights);
  *weights = again;
  return weights_fill(weights, recipe.checkpoint, error);
}

// Only its values show whether a matrix packs. Nearly all do, so the first attempt assumes it, and
// a second makes room for those that did not.
bool weights_load(struct weights *weights, const struct model_config *config,
                  const struct shard *shard, const struct checkpoint *checkpoint,
                  struct device *device, struct error *error) {
  struct recipe recipe = {.config = config,
                          .shard = shard,
                          .precision = precision_of(device),
                          .checkpoint = checkpoint};
  if (shard->rank == 0 && !config->only_drafts)
    log_quantization(&config->quantization, recipe.precision);
  if (!place_on(device, recipe, weights, error)) return false;
  weights->loader = (struct loader){.device = device, .shows_progress = shard->rank == 0};
  if (!read_kv_scales(weights, checkpoint, device, error) ||
      !loader_fill(&weights->loader, &weights->blocks, checkpoint, error))
    return false;
  recipe.tried = &weights->blocks;
  if (precision_packs(recipe.precision)) log_packing(recipe.tried, sizes_of(&recipe).bytes);
  return !first_overflow(recipe.tried) || load_again(weights, recipe, error);
}

// Anything can be widened into a plain block, but would then be rounded a second time.
static bool holds(const struct block *block, const struct checkpoint *checkpoint) {
  struct weight_slice source = block->sources[0].slice;
  struct format held = block->matrix.format;
  struct format given =
      format_from(checkpoint_format(checkpoint, source.role, source.layer), source.columns.first);
  if (!format_is_quantised(held)) return !format_is_quantised(given);
  return given.kind == held.kind && given.group_columns == held.group_columns &&
         given.scale_dtype == held.scale_dtype;
}

static bool refuse_block(const struct block *block, const struct checkpoint *checkpoint,
                         const char *why, struct error *error) {
  struct weight_slice source = block->sources[0].slice;
  char *name = checkpoint_weight_name(checkpoint, source.role, source.layer);
  error_input(error, "%s %s", name, why);
  free(name);
  return false;
}

bool weights_check(struct weights *weights, const struct checkpoint *checkpoint,
                   struct error *error) {
  const struct block *blocks = weights->blocks.items, *end = blocks + weights->blocks.count;
  for (const struct block *block = blocks; block < end; block++)
    if (!holds(block, checkpoint))
      return refuse_block(block, checkpoint, "is not quantised as the one that it would replace",
                          error);
  if (!read_kv_scales(weights, checkpoint, NULL, error) ||
      !loader_try_packing(&weights->loader, &weights->blocks, checkpoint, error))
    return false;
  const struct block *overflow = first_overflow(&weights->blocks);
  return !overflow ||
         refuse_block(overflow, checkpoint,
                      "does not pack, as the one that it would replace does; start the group "
                      "with --pack-weights off",
                      error);
}

bool weights_fill(struct weights *weights, const struct checkpoint *checkpoint,
                  struct error *error) {
  return read_kv_scales(weights, checkpoint, weights->loader.device, error) &&
         loader_fill(&weights->loader, &weights->blocks, checkpoint, error) &&
         (!first_overflow(&weights->blocks) ||
          error_failure(error, "the checkpoint changed while it was being read"));
}

void weights_free(struct weights *weights) {
  free(weights->layers);
  array_free(&weights->blocks);
}
