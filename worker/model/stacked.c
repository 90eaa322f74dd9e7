#include "worker/model/stacked.h"

#include "worker/model/layout.h"
#include "worker/model/weight.h"

enum { STRIP_ROWS = 64 }; // So many stored rows stay in the cache while they are transposed.

// Of one expert, as it is stored.
static struct weight_shape shape_of(const struct model_config *config, enum stacked_part part) {
  int outputs = part == STACKED_DOWN ? config->hidden_size : 2 * config->mixture.ffn_size;
  int inputs = part == STACKED_DOWN ? config->mixture.ffn_size : config->hidden_size;
  return stacked_is_transposed(config) ? (struct weight_shape){2, inputs, outputs}
                                       : (struct weight_shape){2, outputs, inputs};
}

bool stacked_check(const struct model_config *config, const struct stored_tensor *tensor,
                   const char *suffix, enum stacked_part *part, struct error *error) {
  *part = strcmp(suffix, "down_proj") == 0 ? STACKED_DOWN : STACKED_GATE_UP;
  if (!tensor->is_float || (*part == STACKED_GATE_UP && strcmp(suffix, "gate_up_proj") != 0))
    return error_input(error,
                       "tensor %s is not supported: stacked experts must be gate_up_proj and "
                       "down_proj in BF16, F16 or F32, and quantised ones stored one by one",
                       tensor->name);
  struct weight_shape shape = shape_of(config, *part);
  if (tensor->dimension_count == 3 && tensor->rows == (uint64_t)config->mixture.expert_count &&
      tensor->columns == (uint64_t)shape.rows * shape.columns &&
      tensor->last_size == (uint64_t)shape.columns)
    return true;
  return error_input(error, "tensor %s is not of the shape %d x %d x %d, which %s calls for",
                     tensor->name, config->mixture.expert_count, shape.rows, shape.columns,
                     CONFIG_FILE);
}

// `in` is [column][row].
static void transpose(char *out, size_t row_stride_bytes, const char *in, int row_count,
                      int column_count, size_t value_bytes) {
  for (int row = 0; row < row_count; row++)
    for (int column = 0; column < column_count; column++) {
      char *to = out + row * row_stride_bytes + column * value_bytes;
      const char *from = in + ((size_t)column * row_count + row) * value_bytes;
      if (value_bytes == sizeof(float))
        memcpy(to, from, sizeof(float));
      else
        memcpy(to, from, sizeof(uint16_t));
    }
}

static bool read_transposed(const struct stored_tensor *matrix, struct range outputs,
                            struct range inputs, enum dtype dtype, char *out,
                            size_t row_stride_bytes, struct error *error) {
  size_t value_bytes = dtype_bytes(dtype), strip_values = (size_t)STRIP_ROWS * outputs.count;
  char *stored = memory_resize(NULL, strip_values, matrix->value_bytes);
  char *converted = memory_resize(NULL, strip_values, value_bytes);
  bool ok = true;
  for (int first = 0; first < inputs.count; first += STRIP_ROWS) {
    struct range strip = {inputs.first + first, MIN(STRIP_ROWS, inputs.count - first)};
    ok = safetensors_read_stored(matrix, strip, outputs, stored, error);
    if (!ok) break;
    dtype_convert(converted, dtype, stored, matrix->dtype, (size_t)strip.count * outputs.count);
    transpose(out + first * value_bytes, row_stride_bytes, converted, outputs.count, strip.count,
              value_bytes);
  }
  free(stored);
  free(converted);
  return ok;
}

bool stacked_read(const struct model_config *config, const struct stored_tensor *tensor,
                  struct weight_slice slice, enum dtype dtype, void *out, size_t row_stride_bytes,
                  struct error *error) {
  struct weight_shape shape = shape_of(config, stacked_part_of(slice.role));
  struct stored_tensor matrix = *tensor;
  matrix.rows = (uint64_t)shape.rows;
  matrix.columns = (uint64_t)shape.columns;
  matrix.offset += slice.expert * tensor->columns * tensor->value_bytes;
  if (slice.role == WEIGHT_EXPERT_UP) slice.rows.first += config->mixture.ffn_size;
  return stacked_is_transposed(config) ? read_transposed(&matrix, slice.rows, slice.columns, dtype,
                                                         out, row_stride_bytes, error)
                                       : safetensors_read(&matrix, slice.rows, slice.columns, dtype,
                                                          out, row_stride_bytes, error);
}
