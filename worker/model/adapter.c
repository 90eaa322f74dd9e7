#include "worker/model/adapter.h"

#include "worker/base/file.h"
#include "worker/model/adapter_tensors.h"
#include "worker/model/layout.h"

struct adapter {
  struct overlay overlay;     // First, so that a pointer to it is one to the adapter.
  struct model_config config; // The merged model's.
  bool base_is_tied;
  struct safetensors file;
  struct layer_changes *layers;
};

// A role's values before any LoRA is added.
struct beneath {
  const struct stored_tensor *whole; // The adapter's own, or NULL.
  const struct checkpoint *base;
  enum weight_role base_role;
  int layer, expert, first_row;
};

// `rows` are those of the module, which may hold other roles before this one.
static bool read_beneath(const struct beneath *beneath, struct range rows, struct range columns,
                         enum dtype dtype, void *out, size_t row_stride_bytes,
                         struct error *error) {
  if (beneath->whole)
    return safetensors_read(beneath->whole, rows, columns, dtype, out, row_stride_bytes, error);
  struct weight_slice slice = {beneath->base_role,
                               beneath->layer,
                               {rows.first - beneath->first_row, rows.count},
                               columns,
                               beneath->expert};
  return checkpoint_read_base(beneath->base, slice, dtype, out, row_stride_bytes, error);
}

static bool read_floats(const void *beneath, struct range rows, struct range columns, float *out,
                        size_t row_stride_bytes, struct error *error) {
  return read_beneath(beneath, rows, columns, DTYPE_F32, out, row_stride_bytes, error);
}

static bool read_merged(const struct overlay *overlay, const struct checkpoint *base,
                        struct weight_slice slice, enum dtype dtype, void *out,
                        size_t row_stride_bytes, struct error *error) {
  const struct adapter *adapter = (const struct adapter *)overlay;
  struct weight_source source = module_source(&adapter->config, slice.role);
  const struct change *change = &adapter->layers[slice.layer].modules[source.module];
  bool is_tied_head = slice.role == WEIGHT_HEAD && adapter->base_is_tied;
  struct beneath beneath = {.whole = change->whole[source.parameter],
                            .base = base,
                            .base_role = is_tied_head ? WEIGHT_EMBEDDING : slice.role,
                            .layer = slice.layer,
                            .expert = slice.expert,
                            .first_row = source.first_row};
  struct range rows = {source.first_row + slice.rows.first, slice.rows.count};
  if (!change->lora.a || source.parameter != PARAMETER_WEIGHT)
    return read_beneath(&beneath, rows, slice.columns, dtype, out, row_stride_bytes, error);
  return lora_read(&change->lora, (struct lora_base){read_floats, &beneath}, rows, slice.columns,
                   dtype, out, row_stride_bytes, error);
}

static void close_adapter(struct overlay *overlay) {
  struct adapter *adapter = (struct adapter *)overlay;
  safetensors_close(&adapter->file);
  free(adapter->layers);
  free(adapter);
}

static bool open_file(const char *folder, struct safetensors *file, struct error *error) {
  if (file_exists(folder, ADAPTER_WEIGHTS_FILE) || !file_exists(folder, "adapter_model.bin"))
    return safetensors_open(folder, ADAPTER_WEIGHTS_FILE, file, error);
  return error_input(error,
                     "%s has adapter_model.bin but no %s; to convert it, load it in PEFT and call "
                     "save_pretrained",
                     folder, ADAPTER_WEIGHTS_FILE);
}

// The base may end its texts with an id that a smaller vocabulary has dropped.
static void drop_lost_ids(struct generation_settings *generation, int vocab_size) {
  int count = 0;
  for (int i = 0; i < generation->eos_count; i++)
    if (generation->eos_ids[i] < vocab_size) generation->eos_ids[count++] = generation->eos_ids[i];
  generation->eos_count = count;
}

struct overlay *adapter_open(const char *folder, struct model_config *config, struct error *error) {
  if (config->quantization.dialect != DIALECT_NONE) {
    error_input(error,
                "the adapter %s cannot be merged into a quantised base; give the base in 16 "
                "bits as --model, and --quantization to round the result",
                folder);
    return NULL;
  }
  struct adapter *adapter = NEW(struct adapter, 1);
  *adapter = (struct adapter){.overlay = {read_merged, close_adapter},
                              .config = *config,
                              .base_is_tied = config->tied_embeddings,
                              .file.descriptor = -1,
                              .layers = NEW(struct layer_changes, (size_t)config->layer_count)};
  struct model_config *merged = &adapter->config;
  struct adapter_config *settings = adapter_config_read(folder, error);
  bool ok = settings && open_file(folder, &adapter->file, error) &&
            adapter_tensors_sort(&adapter->file, settings, merged, adapter->layers, error) &&
            (!file_exists(folder, GENERATION_FILE) ||
             generation_load(folder, merged->vocab_size, &merged->generation, error));
  adapter_config_free(settings);
  if (!ok) {
    close_adapter(&adapter->overlay);
    return NULL;
  }
  drop_lost_ids(&merged->generation, merged->vocab_size);
  *config = *merged;
  return &adapter->overlay;
}

bool adapter_merge(const char *folder, struct checkpoint *base, struct model_config *config,
                   struct error *error) {
  struct overlay *adapter = adapter_open(folder, config, error);
  if (adapter) checkpoint_set_overlay(base, adapter);
  return adapter != NULL;
}
