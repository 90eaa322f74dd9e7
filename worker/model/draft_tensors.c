#include "worker/model/draft_tensors.h"

#include <inttypes.h>
#include <stdio.h>

#include "worker/base/numbers.h"
#include "worker/model/layout.h"
#include "worker/model/stored.h"

#define ID_OFFSETS "d2t"
#define FEATURE_NORMS "fc_norm."

// The first to match counts.
static const struct {
  const char *own, *usual; // NULL for what is read by name, or only serves training.
} STARTS[] = {
    {ID_OFFSETS, NULL},
    {"t2d", NULL},
    {"verifier_", NULL},
    {"confidence_head.", NULL},
    {"midlayer.hidden_norm.", "model.hidden_norm."},
    {"layers.0.hidden_norm.", "model.hidden_norm."},
    {"midlayer.", "model.layers.0."},
    {"lm_head.", "lm_head."},
    {"model.", "model."},
    {"", "model."},
};

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

bool draft_tensors_rename(const struct model_config *config, char *name, size_t size) {
  if (config->draft_head.norms_each_feature && starts_with(name, FEATURE_NORMS)) return false;
  size_t i = 0;
  while (!starts_with(name, STARTS[i].own)) i++;
  if (!STARTS[i].usual) return false;
  char *usual = string_format("%s%s", STARTS[i].usual, name + strlen(STARTS[i].own));
  snprintf(name, size, "%s", usual);
  free(usual);
  return true;
}

// Returns NULL on error.
static const struct stored_tensor *find_vector(const struct stored *stored, const char *name,
                                               int size, struct error *error) {
  for (size_t file = 0; file < stored->file_count; file++)
    for (size_t i = 0; i < stored->files[file].tensors.count; i++) {
      const struct stored_tensor *tensor = &stored->files[file].tensors.items[i];
      if (strcmp(tensor->name, name) != 0) continue;
      return module_check_shape(tensor, (struct weight_shape){1, size, 1}, error) ? tensor : NULL;
    }
  error_input(error, "tensor %s is missing, and %s calls for it", name, CONFIG_FILE);
  return NULL;
}

bool draft_tensors_read_ids(const struct stored *stored, const struct model_config *config,
                            int32_t *ids, struct error *error) {
  int count = config->vocab_size, end = config->draft_head.target_vocab_size;
  const struct stored_tensor *tensor = find_vector(stored, ID_OFFSETS, count, error);
  if (!tensor) return false;
  if (strcmp(tensor->type, "I64") != 0)
    return error_input(error, "tensor " ID_OFFSETS " has dtype %s, not I64", tensor->type);
  int64_t *offsets = NEW(int64_t, count);
  bool ok = safetensors_read_stored(tensor, (struct range){0, count}, (struct range){0, 1}, offsets,
                                    error);
  for (int i = 0; ok && i < count; i++) {
    if (offsets[i] >= -i && offsets[i] < end - i)
      ids[i] = i + (int32_t)offsets[i];
    else
      ok = error_input(error,
                       "tensor " ID_OFFSETS " moves id %d by %" PRId64 ", out of the vocabulary", i,
                       offsets[i]);
  }
  free(offsets);
  return ok;
}

bool draft_tensors_read_norm(const struct stored *stored, const struct model_config *config,
                             int feature, float *values, struct error *error) {
  char *name = string_format(FEATURE_NORMS "%d.weight", feature);
  const struct stored_tensor *tensor = find_vector(stored, name, config->hidden_size, error);
  free(name);
  return tensor && safetensors_check_float(tensor, error) &&
         safetensors_read(tensor, (struct range){0, config->hidden_size}, (struct range){0, 1},
                          DTYPE_F32, values, sizeof *values, error);
}
