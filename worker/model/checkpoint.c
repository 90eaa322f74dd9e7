#include "worker/model/checkpoint.h"

#include "worker/base/numbers.h"
#include "worker/model/layout.h"
#include "worker/model/module.h"
#include "worker/model/random_weights.h"
#include "worker/model/safetensors.h"

enum { COMPARED_BLOCK_BYTES = 256 << 10 };

struct stored_module {
  const struct stored_tensor *parameters[PARAMETER_COUNT];
};

struct stored_layer {
  struct stored_module modules[MODULE_COUNT];
};

struct checkpoint {
  struct model_config config;
  enum dtype dtype;
  struct safetensors *files;
  size_t file_count;
  struct stored_layer *layers; // The first also has those outside the layers. NULL if random.
  struct overlay *overlay;
};

// Gives `tensor` its place. Of two with one name, the one where the index puts it is `preferred`.
static bool adopt_tensor(struct checkpoint *checkpoint, const struct stored_tensor *tensor,
                         bool preferred, struct error *error) {
  const struct model_config *config = &checkpoint->config;
  struct tensor_name name = module_parse_name(config, tensor->name);
  if (name.kind == NAME_UNUSED) return true;
  enum parameter parameter = module_parse_parameter(name.suffix);
  if (name.kind == NAME_UNKNOWN || parameter == PARAMETER_COUNT)
    return error_input(error, "tensor %s is not part of any supported model", tensor->name);
  // A tied model may store its head all the same.
  struct weight_shape shape =
      module_shape(config, name.module == MODULE_HEAD ? MODULE_EMBEDDING : name.module, parameter);
  if (!shape.dimension_count || name.layer >= config->layer_count)
    return error_input(error, "tensor %s is not part of the model that %s describes", tensor->name,
                       CONFIG_FILE);
  if (!module_check_shape(tensor, shape, error)) return false;
  const struct stored_tensor **slot =
      &checkpoint->layers[name.layer].modules[name.module].parameters[parameter];
  if (*slot && strcmp((*slot)->name, tensor->name) != 0)
    return error_input(error, "tensors %s and %s are the same weight; remove one", (*slot)->name,
                       tensor->name);
  if (!*slot || preferred) *slot = tensor;
  return true;
}

static bool open_files(struct checkpoint *checkpoint, const char *folder,
                       const struct layout *layout, struct error *error) {
  checkpoint->files = NEW(struct safetensors, layout->files.count);
  for (size_t i = 0; i < layout->files.count; i++) {
    const char *name = layout->files.items[i];
    struct safetensors *file = &checkpoint->files[checkpoint->file_count++];
    if (!safetensors_open(folder, name, file, error)) return false;
    for (size_t j = 0; j < file->tensors.count; j++) {
      const struct stored_tensor *tensor = &file->tensors.items[j];
      if (!adopt_tensor(checkpoint, tensor, layout_places(layout, tensor->name, name), error))
        return error_prefix(error, "%s", file->path);
    }
  }
  return true;
}

static bool compare_tensors(const struct stored_tensor *embedding, const struct stored_tensor *head,
                            bool *are_equal, struct error *error) {
  enum dtype dtype = embedding->dtype;
  struct range columns = {0, (int)embedding->columns};
  size_t row_bytes = embedding->columns * dtype_bytes(dtype);
  int row_count = (int)embedding->rows, block_rows = (int)CEIL_DIV(COMPARED_BLOCK_BYTES, row_bytes);
  size_t block_bytes = (size_t)block_rows * row_bytes;
  char *left = NEW(char, block_bytes);
  char *right = NEW(char, block_bytes);
  bool ok = true;
  *are_equal = true;
  for (int first = 0; ok && *are_equal && first < row_count; first += block_rows) {
    struct range rows = {first, MIN(block_rows, row_count - first)};
    ok = safetensors_read(embedding, rows, columns, dtype, left, row_bytes, error) &&
         safetensors_read(head, rows, columns, dtype, right, row_bytes, error);
    *are_equal = memcmp(left, right, (size_t)rows.count * row_bytes) == 0;
  }
  free(left);
  free(right);
  return ok;
}

// A tied pair may be stored under either name, or under both. Two that differ were trained apart.
static bool tie_embeddings(struct checkpoint *checkpoint, struct error *error) {
  struct stored_module *modules = checkpoint->layers[0].modules;
  const struct stored_tensor *head = modules[MODULE_HEAD].parameters[PARAMETER_WEIGHT];
  const struct stored_tensor *embedding = modules[MODULE_EMBEDDING].parameters[PARAMETER_WEIGHT];
  if (!checkpoint->config.tied_embeddings || !head) return true;
  if (embedding)
    return compare_tensors(embedding, head, &checkpoint->config.tied_embeddings, error);
  modules[MODULE_EMBEDDING] = modules[MODULE_HEAD];
  return true;
}

static bool refuse_missing(const char *folder, struct weight_source source, int layer,
                           struct error *error) {
  char *name = module_tensor_name(source.module, layer, source.parameter);
  error_input(error, "%s: tensor %s is missing, and %s %s", folder, name, CONFIG_FILE,
              source.module == MODULE_HEAD ? "does not set tie_word_embeddings" : "calls for it");
  free(name);
  return false;
}

static const struct stored_tensor *tensor_of(const struct checkpoint *checkpoint,
                                             struct weight_source source, int layer) {
  return checkpoint->layers[layer].modules[source.module].parameters[source.parameter];
}

// Checks that no tensor is missing, and settles the dtype.
static bool survey_tensors(struct checkpoint *checkpoint, const char *folder, struct error *error) {
  for (int layer = 0; layer < checkpoint->config.layer_count; layer++) {
    for (enum weight_role role = WEIGHT_EMBEDDING; role < WEIGHT_ROLE_COUNT; role++) {
      struct weight_shape shape = weight_shape(&checkpoint->config, role);
      if (!shape.dimension_count || (layer > 0 && !weight_is_per_layer(role))) continue;
      struct weight_source source = module_source(&checkpoint->config, role);
      const struct stored_tensor *tensor = tensor_of(checkpoint, source, layer);
      if (!tensor) return refuse_missing(folder, source, layer, error);
      if (role == WEIGHT_EMBEDDING) checkpoint->dtype = tensor->dtype;
      if (shape.dimension_count == 2 && tensor->dtype != checkpoint->dtype)
        checkpoint->dtype = DTYPE_F32;
    }
  }
  return true;
}

struct checkpoint *checkpoint_open(const char *folder, struct model_config *config,
                                   struct error *error) {
  struct checkpoint *checkpoint = NEW(struct checkpoint, 1);
  checkpoint->config = *config;
  checkpoint->layers = NEW(struct stored_layer, (size_t)config->layer_count);
  struct layout layout;
  bool ok = layout_read(folder, &layout, error) && open_files(checkpoint, folder, &layout, error) &&
            tie_embeddings(checkpoint, error) && survey_tensors(checkpoint, folder, error);
  layout_free(&layout);
  if (!ok) {
    checkpoint_close(checkpoint);
    return NULL;
  }
  config->tied_embeddings = checkpoint->config.tied_embeddings;
  return checkpoint;
}

struct checkpoint *checkpoint_random(const struct model_config *config) {
  struct checkpoint *checkpoint = NEW(struct checkpoint, 1);
  checkpoint->config = *config;
  checkpoint->dtype = config->dtype;
  return checkpoint;
}

void checkpoint_close(struct checkpoint *checkpoint) {
  if (!checkpoint) return;
  if (checkpoint->overlay) checkpoint->overlay->close(checkpoint->overlay);
  for (size_t i = 0; i < checkpoint->file_count; i++) safetensors_close(&checkpoint->files[i]);
  free(checkpoint->files);
  free(checkpoint->layers);
  free(checkpoint);
}

enum dtype checkpoint_dtype(const struct checkpoint *checkpoint) {
  return checkpoint->dtype;
}

static bool lies_within(struct range range, int size) {
  return range.first >= 0 && range.count >= 0 && range.count <= size - range.first;
}

void checkpoint_set_overlay(struct checkpoint *checkpoint, struct overlay *overlay) {
  ASSERT(!checkpoint->overlay);
  checkpoint->overlay = overlay;
}

bool checkpoint_read_base(const struct checkpoint *checkpoint, struct weight_slice slice,
                          enum dtype dtype, void *out, size_t row_stride_bytes,
                          struct error *error) {
  struct weight_shape shape = weight_shape(&checkpoint->config, slice.role);
  ASSERT(slice.layer >= 0 && slice.layer < checkpoint->config.layer_count);
  ASSERT(lies_within(slice.rows, shape.rows) && lies_within(slice.columns, shape.columns));
  if (!checkpoint->layers) {
    random_weights_read(&checkpoint->config, slice, dtype, out, row_stride_bytes);
    return true;
  }
  struct weight_source source = module_source(&checkpoint->config, slice.role);
  struct range rows = {source.first_row + slice.rows.first, slice.rows.count};
  return safetensors_read(tensor_of(checkpoint, source, slice.layer), rows, slice.columns, dtype,
                          out, row_stride_bytes, error);
}

bool checkpoint_read(const struct checkpoint *checkpoint, struct weight_slice slice,
                     enum dtype dtype, void *out, size_t row_stride_bytes, struct error *error) {
  if (slice.rows.count == 0 || slice.columns.count == 0) return true;
  if (!weight_is_per_layer(slice.role)) slice.layer = 0;
  const struct overlay *overlay = checkpoint->overlay;
  return overlay ? overlay->read(overlay, checkpoint, slice, dtype, out, row_stride_bytes, error)
                 : checkpoint_read_base(checkpoint, slice, dtype, out, row_stride_bytes, error);
}
