#include "worker/model/checkpoint.h"

#include <math.h>

#include "worker/model/draft_tensors.h"
#include "worker/model/random_weights.h"
#include "worker/model/stored.h"

enum { ROUNDED_AT_ONCE_VALUES = 1 << 18 };

struct checkpoint {
  struct model_config config;
  struct stored stored; // With no layers, if the weights are random.
  struct overlay *overlay;
};

struct checkpoint *checkpoint_open(const char *folder, struct model_config *config,
                                   struct error *error) {
  struct checkpoint *checkpoint = NEW(struct checkpoint, 1);
  checkpoint->config = *config;
  if (!stored_open(folder, &checkpoint->config, &checkpoint->stored, error)) {
    checkpoint_close(checkpoint);
    return NULL;
  }
  config->tied_embeddings = checkpoint->config.tied_embeddings;
  config->draft_head = checkpoint->config.draft_head;
  return checkpoint;
}

struct checkpoint *checkpoint_random(const struct model_config *config) {
  struct checkpoint *checkpoint = NEW(struct checkpoint, 1);
  checkpoint->config = *config;
  checkpoint->stored.dtype = config->dtype;
  return checkpoint;
}

void checkpoint_close(struct checkpoint *checkpoint) {
  if (!checkpoint) return;
  if (checkpoint->overlay) checkpoint->overlay->close(checkpoint->overlay);
  stored_close(&checkpoint->stored);
  free(checkpoint);
}

void checkpoint_set_overlay(struct checkpoint *checkpoint, struct overlay *overlay) {
  ASSERT(!checkpoint->overlay);
  checkpoint->overlay = overlay;
}

enum dtype checkpoint_dtype(const struct checkpoint *checkpoint) {
  return checkpoint->stored.dtype;
}

char *checkpoint_weight_name(const struct checkpoint *checkpoint, enum weight_role role,
                             int layer) {
  return module_tensor_name(&checkpoint->config, role, layer, 0);
}

static bool stores_codes(const struct checkpoint *checkpoint) {
  return checkpoint->stored.layers && checkpoint->config.quantization.dialect != DIALECT_NONE;
}

struct format checkpoint_announced_format(const struct model_config *config, enum weight_role role,
                                          int layer) {
  const struct quantization *quantization = &config->quantization;
  bool is_quantised = weight_is_projection(role) && !(quantization->spared[layer] >> role & 1);
  return is_quantised ? quantization->format : (struct format){0};
}

struct format checkpoint_format(const struct checkpoint *checkpoint, enum weight_role role,
                                int layer) {
  const struct model_config *config = &checkpoint->config;
  if (!stores_codes(checkpoint)) return checkpoint_announced_format(config, role, layer);
  if (!stored_is_quantised(&checkpoint->stored, module_source(config, role),
                           weight_is_per_layer(role) ? layer : 0, 0))
    return (struct format){0};
  struct format format = config->quantization.format;
  if (format.kind == FORMAT_INT4) format.scale_dtype = checkpoint->stored.scale_dtype;
  return format;
}

bool checkpoint_may_transpose(const struct checkpoint *checkpoint, enum weight_role role,
                              int layer) {
  return format_is_quantised(checkpoint_format(checkpoint, role, layer)) ||
         (weight_is_per_expert(role) && stacked_is_transposed(&checkpoint->config));
}

static bool lies_within(struct range range, int size) {
  return range.first >= 0 && range.count >= 0 && range.count <= size - range.first;
}

static struct weight_slice checked(const struct checkpoint *checkpoint, struct weight_slice slice) {
  if (!weight_is_per_layer(slice.role)) slice.layer = 0;
  struct weight_shape shape = weight_shape(&checkpoint->config, slice.role);
  ASSERT(slice.layer >= 0 && slice.layer < checkpoint->config.layer_count);
  ASSERT(slice.expert >= 0 &&
         slice.expert < weight_count(&checkpoint->config, slice.role, slice.layer));
  ASSERT(lies_within(slice.rows, shape.rows) && lies_within(slice.columns, shape.columns));
  return slice;
}

bool checkpoint_read_base(const struct checkpoint *checkpoint, struct weight_slice slice,
                          enum dtype dtype, void *out, size_t row_stride_bytes,
                          struct error *error) {
  slice = checked(checkpoint, slice);
  if (!checkpoint->stored.layers) {
    random_weights_read(&checkpoint->config, slice, dtype, out, row_stride_bytes);
    return true;
  }
  const struct stored_tensor *stack = stored_stack_of(&checkpoint->stored, slice.role, slice.layer);
  if (stack)
    return stacked_read(&checkpoint->config, stack, slice, dtype, out, row_stride_bytes, error);
  struct weight_source source = module_source(&checkpoint->config, slice.role);
  const struct stored_module *module =
      stored_module_of(&checkpoint->stored, source.module, slice.layer, slice.expert);
  struct range rows = {source.first_row + slice.rows.first, slice.rows.count};
  return safetensors_read(module->parameters[source.parameter], rows, slice.columns, dtype, out,
                          row_stride_bytes, error);
}

static bool read_unrounded(const struct checkpoint *checkpoint, struct weight_slice slice,
                           enum dtype dtype, void *out, size_t row_stride_bytes,
                           struct error *error) {
  if (!weight_is_per_layer(slice.role)) slice.layer = 0;
  const struct overlay *overlay = checkpoint->overlay;
  return overlay ? overlay->read(overlay, checkpoint, slice, dtype, out, row_stride_bytes, error)
                 : checkpoint_read_base(checkpoint, slice, dtype, out, row_stride_bytes, error);
}

// Rounds whole groups, however the slice cuts them, so that no code depends on the sharding.
static bool read_rounded(const struct checkpoint *checkpoint, struct weight_slice slice,
                         const struct codes *codes, struct error *error) {
  struct format format = checkpoint->config.quantization.format;
  int width = weight_shape(&checkpoint->config, slice.role).columns;
  int group = format.group_columns ? format.group_columns : width;
  int first = slice.columns.first / group * group;
  int count = MIN(ROUND_UP(slice.columns.first + slice.columns.count, group), width) - first;
  int step = MIN(CEIL_DIV(ROUNDED_AT_ONCE_VALUES, count), slice.rows.count);
  float *values = NEW(float, step *(size_t)count);
  struct codes whole = codes_new(format, 1, count);
  bool ok = true;
  for (int top = 0; ok && top < slice.rows.count; top += step) {
    struct range rows = {slice.rows.first + top, MIN(step, slice.rows.count - top)};
    struct weight_slice wide = {slice.role, slice.layer, rows, {first, count}, slice.expert};
    ok = read_unrounded(checkpoint, wide, DTYPE_F32, values, count * sizeof *values, error);
    for (int row = 0; ok && row < rows.count; row++) {
      codes_round_row(whole, values + (size_t)row * count);
      codes_copy_row(codes_row(codes, top + row), whole, slice.columns.first - first,
                     slice.columns.count);
    }
  }
  codes_free(&whole);
  free(values);
  return ok;
}

bool checkpoint_read_codes(const struct checkpoint *checkpoint, struct weight_slice slice,
                           struct codes *codes, struct error *error) {
  const struct model_config *config = &checkpoint->config;
  *codes = codes_new(format_from(config->quantization.format, slice.columns.first),
                     slice.rows.count, slice.columns.count);
  if (!stores_codes(checkpoint)) return read_rounded(checkpoint, slice, codes, error);
  slice = checked(checkpoint, slice);
  struct weight_source source = module_source(config, slice.role);
  struct range rows = {source.first_row + slice.rows.first, slice.rows.count};
  const struct stored_module *module =
      stored_module_of(&checkpoint->stored, source.module, slice.layer, slice.expert);
  return quantised_read(&module->quantised, &config->quantization, rows, slice.columns, codes,
                        error);
}

bool checkpoint_read(const struct checkpoint *checkpoint, struct weight_slice slice,
                     enum dtype dtype, void *out, size_t row_stride_bytes, struct error *error) {
  if (slice.rows.count == 0 || slice.columns.count == 0) return true;
  if (!format_is_quantised(checkpoint_format(checkpoint, slice.role, slice.layer)))
    return read_unrounded(checkpoint, slice, dtype, out, row_stride_bytes, error);
  struct codes codes;
  bool ok = checkpoint_read_codes(checkpoint, slice, &codes, error);
  float *values = NEW(float, codes.columns);
  for (int row = 0; ok && row < codes.rows; row++) {
    codes_widen_row(values, codes_row(&codes, row));
    dtype_convert((char *)out + row * row_stride_bytes, dtype, values, DTYPE_F32, codes.columns);
  }
  free(values);
  codes_free(&codes);
  return ok;
}

bool checkpoint_kv_scales(const struct checkpoint *checkpoint, int layer, float scales[2],
                          struct error *error) {
  for (int i = 0; i < 2; i++) {
    scales[i] = 1;
    const struct stored_tensor *tensor =
        checkpoint->stored.layers ? checkpoint->stored.layers[layer].kv_scales[i] : NULL;
    if (!tensor) continue;
    struct range one = {0, 1};
    if (tensor->rows * tensor->columns != 1)
      return error_input(error, "tensor %s must be one scale for the whole layer", tensor->name);
    if (!safetensors_read(tensor, one, one, DTYPE_F32, &scales[i], sizeof *scales, error))
      return false;
    if (!isnormal(scales[i]) || scales[i] < 0)
      return error_input(error, "tensor %s must be finite and above zero", tensor->name);
  }
  return true;
}

bool checkpoint_draft_ids(const struct checkpoint *checkpoint, int32_t *ids, struct error *error) {
  for (int i = 0; i < checkpoint->config.vocab_size; i++) ids[i] = i;
  return !checkpoint->stored.layers ||
         draft_tensors_read_ids(&checkpoint->stored, &checkpoint->config, ids, error);
}

bool checkpoint_feature_norm(const struct checkpoint *checkpoint, int feature, float *values,
                             struct error *error) {
  for (int i = 0; i < checkpoint->config.hidden_size; i++) values[i] = 1;
  return !checkpoint->stored.layers ||
         draft_tensors_read_norm(&checkpoint->stored, &checkpoint->config, feature, values, error);
}
