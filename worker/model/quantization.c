#include "worker/model/quantization.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "worker/model/layout.h"
#include "worker/model/spared.h"

enum { ROUNDED_GROUP_COLUMNS = 128, MAX_BLOCK_ROWS = 1024 };

static const char REMEDY[] = "use a checkpoint in FP8, in 4-bit AWQ or GPTQ, or in 16 bits";

static bool is(const char *text, const char *word) {
  return strcasecmp(text, word) == 0;
}

static int check_group(struct settings section, const char *key, double columns) {
  if (columns == 32 || columns == 64 || columns == 128) return (int)columns;
  if (columns != -1)
    settings_refuse(section, "%s is %.10g, but must be 32, 64, 128, or -1 for a whole row", key,
                    columns);
  return 0;
}

static int read_group(struct settings section, const char *key) {
  return check_group(section, key, settings_integer(section, key, 128, INT_MIN, INT_MAX));
}

static void expect_bits(struct settings section, const char *key, int expected) {
  int bits = settings_integer(section, key, expected, 0, INT_MAX);
  if (bits != expected)
    settings_refuse(section, "%s is %d, but must be %d; %s", key, bits, expected, REMEDY);
}

static void use_fp8(struct quantization *quantization) {
  quantization->dialect = DIALECT_FP8;
  quantization->format = (struct format){FORMAT_FP8, 0, DTYPE_F32};
}

// The scales' type is a guess of the right size, until there are tensors.
static void use_int4(struct quantization *quantization, enum code_dialect dialect,
                     int group_columns) {
  quantization->dialect = dialect;
  quantization->format = (struct format){FORMAT_INT4, group_columns, DTYPE_BF16};
  quantization->has_zeros = true;
}

static void read_block(struct settings section, const char *key,
                       struct quantization *quantization) {
  const json_t *block = settings_get(section, key);
  double rows = json_number_value(json_array_get(block, 0));
  if (json_array_size(block) != 2 || rows < 1 || rows > MAX_BLOCK_ROWS || rows != (int)rows) {
    settings_refuse(section, "%s must be two whole numbers, such as [128, 128]", key);
    return;
  }
  quantization->block_rows = (int)rows;
  quantization->format.group_columns =
      check_group(section, key, json_number_value(json_array_get(block, 1)));
}

static void read_fp8(struct settings section, struct quantization *quantization) {
  use_fp8(quantization);
  const char *type = settings_text(section, "fmt", "e4m3");
  if (!is(type, "e4m3")) settings_refuse(section, "fmt \"%s\" is not supported, only e4m3", type);
  if (settings_get(section, "weight_block_size"))
    read_block(section, "weight_block_size", quantization);
}

static void read_modelopt(struct settings section, struct quantization *quantization) {
  if (settings_get(section, "quantization")) section = settings_section(section, "quantization");
  use_fp8(quantization);
  // With none, only the KV cache is quantised.
  const char *algorithm = settings_text(section, "quant_algo", NULL);
  if (!algorithm)
    quantization->format.kind = FORMAT_PLAIN;
  else if (!is(algorithm, "FP8") && !is(algorithm, "FP8_PER_CHANNEL_PER_TOKEN"))
    settings_refuse(section, "quant_algo \"%s\" is not supported; %s", algorithm, REMEDY);
}

static void read_awq(struct settings section, struct quantization *quantization) {
  expect_bits(section, settings_get(section, "w_bit") ? "w_bit" : "bits", 4);
  const char *group = settings_get(section, "q_group_size") ? "q_group_size" : "group_size";
  use_int4(quantization, DIALECT_AWQ, read_group(section, group));
  const char *key = settings_get(section, "version") ? "version" : "format";
  const char *version = settings_text(section, key, "gemm");
  if (!is(version, "gemm"))
    settings_refuse(section, "AWQ's %s \"%s\" is not supported, only gemm", key, version);
  const char *backend = settings_text(section, "backend", "");
  if (is(backend, "llm-awq"))
    settings_refuse(section, "AWQ's backend \"%s\" is not supported; %s", backend, REMEDY);
}

static void read_gptq(struct settings section, struct quantization *quantization) {
  expect_bits(section, "bits", 4);
  const char *key = settings_get(section, "checkpoint_format") ? "checkpoint_format" : "format";
  const char *version = settings_text(section, key, "gptq");
  if (!is(version, "gptq") && !is(version, "gptq_v2"))
    settings_refuse(section, "GPTQ's %s \"%s\" is not supported, only gptq and gptq_v2", key,
                    version);
  bool is_v2 = is(version, "gptq_v2") || is(settings_text(section, "format", ""), "gptq_v2");
  use_int4(quantization, is_v2 ? DIALECT_GPTQ_V2 : DIALECT_GPTQ, read_group(section, "group_size"));
}

static void read_compressed_weights(struct settings weights, const char *format,
                                    struct quantization *quantization) {
  const char *type = settings_text(weights, "type", "int");
  const char *strategy = settings_text(weights, "strategy", "");
  int bits = settings_integer(weights, "num_bits", 8, 0, INT_MAX);
  bool is_symmetric = settings_flag(weights, "symmetric", true);
  bool has_groups = is(strategy, "group") || (!*strategy && settings_get(weights, "group_size"));
  if (is(type, "float") && bits == 8 && is_symmetric &&
      (is(format, "float-quantized") || is(format, "naive-quantized"))) {
    use_fp8(quantization);
    quantization->block_rows = has_groups;
    if (is(strategy, "block")) read_block(weights, "block_structure", quantization);
  } else if (is(type, "int") && bits == 4 && is(format, "pack-quantized")) {
    use_int4(quantization, DIALECT_COMPRESSED, 0);
    quantization->has_zeros = !is_symmetric;
  } else {
    settings_refuse(weights,
                    "format \"%s\" with type \"%s\" and num_bits %d%s is not supported; %s", format,
                    type, bits, is_symmetric ? "" : ", asymmetric,", REMEDY);
  }
  if (has_groups) quantization->format.group_columns = read_group(weights, "group_size");
}

static void read_compressed(struct settings section, struct quantization *quantization) {
  if (json_object_size(settings_get(section, "transform_config")))
    settings_refuse(section, "transform_config is not supported; %s", REMEDY);
  // A dense one only reports how many weights are zero.
  struct settings sparsity = settings_section(section, "sparsity_config");
  if (json_object_size(sparsity.object) && !is(settings_text(sparsity, "format", ""), "dense"))
    settings_refuse(section, "a sparsity_config whose format is not dense is not supported; %s",
                    REMEDY);

  quantization->dialect = DIALECT_FP8; // If no group has weights, for the KV cache's scales.
  struct settings groups = settings_section(section, "config_groups");
  const char *name;
  json_t *value;
  json_object_foreach(groups.object, name, value) {
    struct settings group = settings_section(groups, name);
    if (!settings_get(group, "weights")) continue;
    struct quantization one = {0};
    read_compressed_weights(settings_section(group, "weights"),
                            settings_text(group, "format", settings_text(section, "format", "")),
                            &one);
    const struct quantization *all = quantization;
    if (all->format.kind != FORMAT_PLAIN &&
        (one.dialect != all->dialect || one.format.group_columns != all->format.group_columns ||
         one.block_rows != all->block_rows || one.has_zeros != all->has_zeros))
      settings_refuse(section, "config_groups that quantise in different ways are not supported");
    *quantization = one;
  }
}

static const struct {
  const char *name;
  void (*read)(struct settings section, struct quantization *quantization);
} METHODS[] = {
    {"fp8", read_fp8}, {"fbgemm_fp8", read_fp8}, {"modelopt", read_modelopt},
    {"awq", read_awq}, {"gptq", read_gptq},      {"compressed-tensors", read_compressed},
};

void quantization_read(struct settings file, struct model_config *config) {
  if (settings_get(file, "quantization"))
    settings_refuse(file, "quantization, as MLX writes it, is not supported; %s", REMEDY);
  const char *key =
      settings_get(file, "quantization_config") ? "quantization_config" : "compression_config";
  struct settings section = settings_section(file, key);
  if (!json_object_size(section.object) || file.fault->kind != ERROR_NONE) return;

  const char *unnamed = settings_get(section, "quant_algo")     ? "modelopt"
                        : settings_get(section, "load_in_8bit") ? "bitsandbytes"
                                                                : "";
  const char *method = settings_text(section, "quant_method", unnamed);
  size_t i = 0;
  while (i < COUNT_OF(METHODS) && !is(method, METHODS[i].name)) i++;
  if (i == COUNT_OF(METHODS)) {
    settings_refuse(section, "quant_method \"%s\" is not supported; %s", method, REMEDY);
  } else {
    METHODS[i].read(section, &config->quantization);
    spared_read(section, config);
  }
  if (file.fault->kind != ERROR_NONE) error_prefix(file.fault, "%s", key);
}

bool quantization_load(const char *folder, struct model_config *config, struct error *error) {
  if (config->quantization.format.kind != FORMAT_PLAIN) return true;
  struct settings file = {.fault = error};
  if (!settings_open(folder, QUANTIZATION_FILE, &file)) return false;
  if (settings_get(file, "quantization")) {
    read_modelopt(file, &config->quantization);
    spared_read(settings_section(file, "quantization"), config);
  }
  return settings_close(folder, QUANTIZATION_FILE, file);
}

bool quantization_ask(struct quantization *quantization, enum format_kind kind,
                      struct error *error) {
  if (kind == FORMAT_PLAIN || kind == quantization->format.kind) return true;
  if (quantization->dialect != DIALECT_NONE)
    return error_input(error, "--quantization %s takes a checkpoint that is not yet quantised",
                       format_name(kind));
  quantization->format = kind == FORMAT_FP8
                             ? (struct format){kind, 0, DTYPE_F32}
                             : (struct format){kind, ROUNDED_GROUP_COLUMNS, DTYPE_BF16};
  return true;
}
