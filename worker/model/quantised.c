#include "worker/model/quantised.h"

#include <math.h>

#include "worker/model/layout.h"
#include "worker/model/module.h"
#include "worker/model/table.h"

enum {
  CHECKED_VALUES = 1 << 16,
  MIDDLE_CODE = 8, // The zero point of int4 that has none stored.
};

#define IN(dialect) (1U << DIALECT_##dialect)
#define IN_TRANSPOSED (IN(AWQ) | IN(GPTQ) | IN(GPTQ_V2))

static const struct {
  const char *suffix;
  enum quantised_part part;
  unsigned dialects;
} SUFFIXES[] = {
    {"qweight", PART_CODES, IN_TRANSPOSED},
    {"scales", PART_SCALES, IN_TRANSPOSED},
    {"qzeros", PART_ZEROS, IN_TRANSPOSED},
    {"g_idx", PART_GROUP_IDS, IN_TRANSPOSED},
    {"weight_packed", PART_CODES, IN(COMPRESSED)},
    {"weight_scale", PART_SCALES, IN(FP8) | IN(COMPRESSED)},
    {"weight_scale_inv", PART_SCALES, IN(FP8)}, // It multiplies, for all its name.
    {"weight_zero_point", PART_ZEROS, IN(COMPRESSED)},
    {"weight_g_idx", PART_GROUP_IDS, IN(FP8) | IN(COMPRESSED)},
    {"weight_shape", PART_UNUSED, IN(COMPRESSED)},
    {"weight_zero_point", PART_UNUSED, IN(FP8)},
    {"input_scale", PART_UNUSED, IN(FP8) | IN(COMPRESSED)},
    {"activation_scale", PART_UNUSED, IN(FP8)},
    {"input_scale_ub", PART_UNUSED, IN(FP8)},
    {"input_zero_point", PART_UNUSED, IN(FP8) | IN(COMPRESSED)},
    {"output_scale", PART_UNUSED, IN(FP8) | IN(COMPRESSED)},
};

enum quantised_part quantised_part_of(enum code_dialect dialect, const struct stored_tensor *tensor,
                                      const char *suffix) {
  if (dialect == DIALECT_FP8 && strcmp(suffix, "weight") == 0 && !tensor->is_float)
    return PART_CODES;
  for (size_t i = 0; i < COUNT_OF(SUFFIXES); i++)
    if (SUFFIXES[i].dialects >> dialect & 1 && strcmp(suffix, SUFFIXES[i].suffix) == 0)
      return SUFFIXES[i].part;
  return PART_COUNT;
}

static struct table table_of(const struct quantised *matrix,
                             const struct quantization *quantization, enum quantised_part part) {
  enum code_dialect dialect = quantization->dialect;
  struct table table = {.tensor = matrix->parts[part],
                        .rows_per_value = 1,
                        .items_per_value = 1,
                        .is_transposed = IN_TRANSPOSED >> dialect & 1,
                        .has_evens_first = dialect == DIALECT_AWQ};
  if (part == PART_ZEROS || (part == PART_CODES && dialect == DIALECT_AWQ))
    table.rows_per_value = WORD_NIBBLES;
  else if (part == PART_CODES && dialect != DIALECT_FP8)
    table.items_per_value = WORD_NIBBLES;
  else if (part == PART_SCALES && quantization->block_rows)
    table.rows_per_value = quantization->block_rows;
  else if (part == PART_SCALES && !quantization->format.group_columns &&
           table.tensor->rows * table.tensor->columns == 1)
    table.rows_per_value = MODEL_MAX_VOCAB_SIZE; // All.
  // GPTQ's first version stores each less one, and lets that borrow from the next.
  if (part == PART_ZEROS && dialect == DIALECT_GPTQ) table.word_offset = 0x11111111;
  return table;
}

static bool check_type(const struct stored_tensor *tensor, const char *type, struct error *error) {
  return strcmp(tensor->type, type) == 0 ||
         error_input(error, "tensor %s has dtype %s, but %s calls for %s", tensor->name,
                     tensor->type, CONFIG_FILE, type);
}

static bool check_finite(const struct stored_tensor *scales, struct error *error) {
  struct range columns = {0, (int)scales->columns};
  int row_count = (int)scales->rows, step = CEIL_DIV(CHECKED_VALUES, columns.count);
  float *values = NEW(float, (size_t)MIN(step, row_count) * columns.count);
  bool ok = true;
  for (int first = 0; ok && first < row_count; first += step) {
    struct range rows = {first, MIN(step, row_count - first)};
    ok = safetensors_read(scales, rows, columns, DTYPE_F32, values, columns.count * sizeof *values,
                          error);
    for (int i = 0; ok && i < rows.count * columns.count; i++)
      if (!isfinite(values[i]))
        ok = error_input(error, "tensor %s has a scale that is not finite", scales->name);
  }
  free(values);
  return ok;
}

static bool check_group_ids(const struct stored_tensor *ids, struct format format, int columns,
                            struct error *error) {
  if (!check_type(ids, "I32", error) ||
      !module_check_shape(ids, (struct weight_shape){1, columns, 1}, error))
    return false;
  int32_t *groups = NEW(int32_t, columns);
  bool ok =
      safetensors_read_stored(ids, (struct range){0, columns}, (struct range){0, 1}, groups, error);
  for (int i = 0; ok && i < columns; i++)
    if (groups[i] != format_group_of(format, i))
      ok = error_input(error,
                       "tensor %s reorders the columns, which is not supported; use a checkpoint "
                       "made without desc_act or actorder, or with static groups",
                       ids->name);
  free(groups);
  return ok;
}

static bool check_presence(const struct quantised *matrix, bool has_zeros, struct error *error) {
  const struct stored_tensor *const *parts = matrix->parts;
  for (enum quantised_part part = 0; !parts[PART_CODES] && part < PART_COUNT; part++)
    if (parts[part])
      return error_input(error, "tensor %s is there, but its quantised weight is missing",
                         parts[part]->name);
  if (!parts[PART_SCALES])
    return error_input(error, "the scales of tensor %s are missing", parts[PART_CODES]->name);
  if (has_zeros && !parts[PART_ZEROS])
    return error_input(error, "the zero points of tensor %s are missing", parts[PART_CODES]->name);
  return true;
}

bool quantised_check(const struct quantised *matrix, const struct quantization *quantization,
                     struct weight_shape shape, struct error *error) {
  const struct stored_tensor *const *parts = matrix->parts;
  struct format format = quantization->format;
  int group_count = format_group_count(format, shape.columns);
  return check_presence(matrix, quantization->has_zeros, error) &&
         check_type(parts[PART_CODES], format.kind == FORMAT_FP8 ? "F8_E4M3" : "I32", error) &&
         table_check(table_of(matrix, quantization, PART_CODES), shape.rows, shape.columns,
                     error) &&
         table_check(table_of(matrix, quantization, PART_SCALES), shape.rows, group_count, error) &&
         check_finite(parts[PART_SCALES], error) &&
         (!quantization->has_zeros || (check_type(parts[PART_ZEROS], "I32", error) &&
                                       table_check(table_of(matrix, quantization, PART_ZEROS),
                                                   shape.rows, group_count, error))) &&
         (!parts[PART_GROUP_IDS] ||
          check_group_ids(parts[PART_GROUP_IDS], format, shape.columns, error));
}

bool quantised_read(const struct quantised *matrix, const struct quantization *quantization,
                    struct range rows, struct range columns, const struct codes *codes,
                    struct error *error) {
  struct format stored = quantization->format;
  int first_group = format_group_of(stored, columns.first);
  struct range groups = {first_group,
                         format_group_count(stored, columns.first + columns.count) - first_group};
  size_t count = (size_t)rows.count * groups.count;
  float *scales = NEW(float, count);
  uint8_t *zeros = memset(NEW(uint8_t, count), stored.kind == FORMAT_INT4 ? MIDDLE_CODE : 0, count);
  bool ok =
      table_read(table_of(matrix, quantization, PART_CODES), rows, columns, codes->values, error) &&
      table_read(table_of(matrix, quantization, PART_SCALES), rows, groups, scales, error) &&
      (!quantization->has_zeros ||
       table_read(table_of(matrix, quantization, PART_ZEROS), rows, groups, zeros, error));
  for (int row = 0; ok && row < rows.count; row++)
    for (int group = 0; group < codes->group_count; group++) {
      int column = columns.first + group * codes->format.group_columns;
      size_t at = (size_t)row * groups.count + format_group_of(stored, column) - first_group;
      codes->scales[(size_t)row * codes->group_count + group] = scales[at];
      codes->zeros[(size_t)row * codes->group_count + group] = zeros[at];
    }
  free(scales);
  free(zeros);
  return ok;
}
