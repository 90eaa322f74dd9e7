#include "worker/model/checkpoint.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "worker/base/numbers.h"
#include "worker/model/layout.h"
#include "worker/model/random_weights.h"
#include "worker/model/safetensors.h"
#include "worker/model/weight.h"

enum { COMPARED_BLOCK_BYTES = 256 << 10 };

struct layer_tensors {
  const struct stored_tensor *by_role[WEIGHT_ROLE_COUNT];
};

struct checkpoint {
  struct model_config config;
  enum dtype dtype;
  struct safetensors *files;
  size_t file_count;
  struct layer_tensors *layers; // The first also has those outside the layers. NULL if random.
};

static bool check_shape(const struct stored_tensor *tensor, struct weight_shape shape,
                        struct error *error) {
  if (tensor->dimension_count != shape.dimension_count)
    return error_input(error, "tensor %s has %d dimensions, not %d", tensor->name,
                       tensor->dimension_count, shape.dimension_count);
  if (tensor->rows == (uint64_t)shape.rows && tensor->columns == (uint64_t)shape.columns)
    return true;
  return error_input(
      error, "tensor %s has shape %" PRIu64 " x %" PRIu64 ", but %s calls for %d x %d",
      tensor->name, tensor->rows, tensor->columns, CONFIG_FILE, shape.rows, shape.columns);
}

// Gives `tensor` its role. Of two with one name, the one where the index puts it is `preferred`.
static bool adopt_tensor(struct checkpoint *checkpoint, const struct stored_tensor *tensor,
                         bool preferred, struct error *error) {
  // Old checkpoints store RoPE's frequencies, which transformers also recomputes from the config.
  if (fnmatch("*.rotary_emb.inv_freq", tensor->name, 0) == 0) return true;
  enum weight_role role;
  int layer;
  if (!weight_parse_name(tensor->name, &role, &layer))
    return error_input(error, "tensor %s is not part of any supported model", tensor->name);
  // A tied model may store its head all the same.
  struct weight_shape shape =
      weight_shape(&checkpoint->config, role == WEIGHT_HEAD ? WEIGHT_EMBEDDING : role);
  if (!shape.dimension_count || layer >= checkpoint->config.layer_count)
    return error_input(error, "tensor %s is not part of the model that %s describes", tensor->name,
                       CONFIG_FILE);
  if (!check_shape(tensor, shape, error)) return false;
  const struct stored_tensor **slot = &checkpoint->layers[layer].by_role[role];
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

// Versions of transformers disagree on which of the two to use, so they must be the same.
static bool check_tied_copy(const struct stored_tensor *embedding, const struct stored_tensor *head,
                            struct error *error) {
  enum dtype dtype = embedding->dtype;
  struct range columns = {0, (int)embedding->columns};
  size_t row_bytes = embedding->columns * dtype_bytes(dtype);
  int row_count = (int)embedding->rows, block_rows = (int)CEIL_DIV(COMPARED_BLOCK_BYTES, row_bytes);
  size_t block_bytes = (size_t)block_rows * row_bytes;
  char *left = NEW(char, block_bytes);
  char *right = NEW(char, block_bytes);
  bool ok = true;
  for (int first = 0; ok && first < row_count; first += block_rows) {
    struct range rows = {first, MIN(block_rows, row_count - first)};
    ok = safetensors_read(embedding, rows, columns, dtype, left, row_bytes, error) &&
         safetensors_read(head, rows, columns, dtype, right, row_bytes, error);
    if (ok && memcmp(left, right, (size_t)rows.count * row_bytes) != 0)
      ok = error_input(error,
                       "%s: %s differs from the embedding that it is tied to; set "
                       "tie_word_embeddings to false in %s",
                       head->file->path, head->name, CONFIG_FILE);
  }
  free(left);
  free(right);
  return ok;
}

// A tied pair may be stored under either name, or under both.
static bool tie_embeddings(struct checkpoint *checkpoint, struct error *error) {
  const struct stored_tensor **tensors = checkpoint->layers[0].by_role;
  if (!checkpoint->config.tied_embeddings || !tensors[WEIGHT_HEAD]) return true;
  if (tensors[WEIGHT_EMBEDDING])
    return check_tied_copy(tensors[WEIGHT_EMBEDDING], tensors[WEIGHT_HEAD], error);
  tensors[WEIGHT_EMBEDDING] = tensors[WEIGHT_HEAD];
  return true;
}

static bool refuse_missing(const char *folder, enum weight_role role, int layer,
                           struct error *error) {
  return error_input(error, "%s: tensor %s is missing, and %s %s", folder,
                     weight_name(role, layer).text, CONFIG_FILE,
                     role == WEIGHT_HEAD ? "does not set tie_word_embeddings" : "calls for it");
}

// Checks that no tensor is missing, and settles the dtype.
static bool survey_tensors(struct checkpoint *checkpoint, const char *folder, struct error *error) {
  for (int layer = 0; layer < checkpoint->config.layer_count; layer++) {
    for (enum weight_role role = WEIGHT_EMBEDDING; role < WEIGHT_ROLE_COUNT; role++) {
      struct weight_shape shape = weight_shape(&checkpoint->config, role);
      if (!shape.dimension_count || (layer > 0 && !weight_is_per_layer(role))) continue;
      const struct stored_tensor *tensor = checkpoint->layers[layer].by_role[role];
      if (!tensor) return refuse_missing(folder, role, layer, error);
      if (role == WEIGHT_EMBEDDING) checkpoint->dtype = tensor->dtype;
      if (shape.dimension_count == 2 && tensor->dtype != checkpoint->dtype)
        checkpoint->dtype = DTYPE_F32;
    }
  }
  return true;
}

struct checkpoint *checkpoint_open(const char *folder, const struct model_config *config,
                                   struct error *error) {
  struct checkpoint *checkpoint = NEW(struct checkpoint, 1);
  checkpoint->config = *config;
  checkpoint->layers = NEW(struct layer_tensors, (size_t)config->layer_count);
  struct layout layout;
  bool ok = layout_read(folder, &layout, error) && open_files(checkpoint, folder, &layout, error) &&
            tie_embeddings(checkpoint, error) && survey_tensors(checkpoint, folder, error);
  layout_free(&layout);
  if (ok) return checkpoint;
  checkpoint_close(checkpoint);
  return NULL;
}

struct checkpoint *checkpoint_random(const struct model_config *config) {
  struct checkpoint *checkpoint = NEW(struct checkpoint, 1);
  checkpoint->config = *config;
  checkpoint->dtype = config->dtype;
  return checkpoint;
}

void checkpoint_close(struct checkpoint *checkpoint) {
  if (!checkpoint) return;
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

bool checkpoint_read(const struct checkpoint *checkpoint, struct weight_slice slice,
                     enum dtype dtype, void *out, size_t row_stride_bytes, struct error *error) {
  if (slice.rows.count == 0 || slice.columns.count == 0) return true;
  if (!weight_is_per_layer(slice.role)) slice.layer = 0;
  struct weight_shape shape = weight_shape(&checkpoint->config, slice.role);
  ASSERT(slice.layer >= 0 && slice.layer < checkpoint->config.layer_count);
  ASSERT(lies_within(slice.rows, shape.rows) && lies_within(slice.columns, shape.columns));
  if (checkpoint->layers)
    return safetensors_read(checkpoint->layers[slice.layer].by_role[slice.role], slice.rows,
                            slice.columns, dtype, out, row_stride_bytes, error);
  random_weights_read(&checkpoint->config, slice, dtype, out, row_stride_bytes);
  return true;
}
