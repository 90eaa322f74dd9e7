#include "worker/model/adapter_tensors.h"

#include <inttypes.h>

#include "worker/base/numbers.h"

#define PEFT_PREFIX "base_model.model."

enum part {
  PART_A,
  PART_B,
  PART_MAGNITUDES,
  PART_BIAS,
  PART_WEIGHT,     // The base's, saved because it was resized or lies under a LoRA. A tie holds.
  PART_ORIGINAL,   // The same, beside a copy.
  PART_COPY,       // Of modules_to_save: trained on its own.
  PART_COPY_AGAIN, // PEFT may write it under two names.
  PART_COUNT,
};

static const struct {
  const char *suffix;
  enum part part;
} SUFFIXES[] = {
    {"lora_A.weight", PART_A},
    {"lora_B.weight", PART_B},
    {"lora_embedding_A", PART_A},
    {"lora_embedding_B", PART_B},
    {"lora_magnitude_vector", PART_MAGNITUDES},
    {"lora_magnitude_vector.weight", PART_MAGNITUDES},
    {"bias", PART_BIAS},
    {"base_layer.bias", PART_BIAS},
    {"weight", PART_WEIGHT},
    {"base_layer.weight", PART_WEIGHT},
    {"original_module.weight", PART_ORIGINAL},
    {"modules_to_save.weight", PART_COPY_AGAIN},
};

struct found_module {
  const struct stored_tensor *parts[PART_COUNT];
  struct lora_settings lora;
};

struct sorter {
  const struct adapter_config *settings;
  struct model_config *config;
  struct found_module (*found)[MODULE_COUNT]; // For each layer.
  int found_count;
  struct error *error;
};

// An adapter for a multimodal model may have been trained on its text model alone.
static struct tensor_name parse_name(struct model_config *config, const char *name) {
  const char *prefix = strstr(name, PEFT_PREFIX);
  if (prefix) name = prefix + strlen(PEFT_PREFIX);
  struct tensor_name parsed = module_parse_name(config, name);
  if (parsed.kind != NAME_UNUSED || !config->is_nested) return parsed;
  config->is_nested = false;
  struct tensor_name plain = module_parse_name(config, name);
  config->is_nested = true;
  return plain.kind == NAME_OF_MODULE ? plain : parsed;
}

static enum part parse_part(const struct sorter *sorter, const struct tensor_name *name) {
  if (strcmp(name->suffix, "weight") == 0 && adapter_config_copies(sorter->settings, name->path))
    return PART_COPY;
  for (size_t i = 0; i < COUNT_OF(SUFFIXES); i++)
    if (strcmp(name->suffix, SUFFIXES[i].suffix) == 0) return SUFFIXES[i].part;
  return PART_COUNT;
}

// A tied base has a head all the same, to an adapter.
static struct weight_shape shape_of(const struct model_config *config, enum module module,
                                    enum parameter parameter) {
  return module_shape(config, module == MODULE_HEAD ? MODULE_EMBEDDING : module, parameter);
}

static bool place_tensor(struct sorter *sorter, const struct stored_tensor *tensor) {
  struct tensor_name name = parse_name(sorter->config, tensor->name);
  if (name.kind == NAME_UNUSED) return true;
  if (module_is_per_expert(name.module) || name.module == MODULE_EXPERTS)
    return error_input(
        sorter->error,
        "tensor %s changes routed experts, which is not supported; merge the adapter "
        "with PEFT's merge_and_unload, and give the result as --model",
        tensor->name);
  enum part part = parse_part(sorter, &name);
  if (name.kind == NAME_UNKNOWN || part == PART_COUNT)
    return error_input(sorter->error, "tensor %s is not part of a LoRA for a supported model",
                       tensor->name);
  if (!safetensors_check_float(tensor, sorter->error)) return false;
  enum parameter parameter = part == PART_BIAS ? PARAMETER_BIAS : PARAMETER_WEIGHT;
  if (name.layer >= sorter->config->layer_count ||
      !module_count(sorter->config, name.module, name.layer) ||
      !shape_of(sorter->config, name.module, parameter).dimension_count)
    return error_input(sorter->error, "the base has no place for tensor %s; is it the right one?",
                       tensor->name);
  struct found_module *module = &sorter->found[name.layer][name.module];
  if (module->parts[part])
    return error_input(sorter->error, "tensors %s and %s are the same weight; remove one",
                       module->parts[part]->name, tensor->name);
  module->parts[part] = tensor;
  sorter->found_count++;
  return part != PART_A ||
         adapter_config_lora(sorter->settings, name.path, &module->lora, sorter->error);
}

static const struct stored_tensor *either(const struct stored_tensor *first,
                                          const struct stored_tensor *second) {
  return first ? first : second;
}

static const struct stored_tensor *base_weight_of(const struct found_module *module) {
  return either(module->parts[PART_WEIGHT], module->parts[PART_ORIGINAL]);
}

static const struct stored_tensor *weight_of(const struct found_module *module) {
  return either(either(module->parts[PART_COPY], module->parts[PART_COPY_AGAIN]),
                base_weight_of(module));
}

// While it trained, a LoRA or a copy on one of a tied pair left the other as it was.
static bool settle_vocabulary(struct sorter *sorter) {
  struct model_config *config = sorter->config;
  struct found_module *embedding = &sorter->found[0][MODULE_EMBEDDING];
  struct found_module *head = &sorter->found[0][MODULE_HEAD];
  if (config->tied_embeddings) {
    embedding->parts[PART_WEIGHT] = either(base_weight_of(embedding), base_weight_of(head));
    head->parts[PART_WEIGHT] = either(base_weight_of(head), base_weight_of(embedding));
    config->tied_embeddings = weight_of(embedding) == weight_of(head) &&
                              !embedding->parts[PART_A] && !head->parts[PART_A];
  }
  const struct stored_tensor *table = either(weight_of(embedding), weight_of(head));
  if (!table || table->rows == (uint64_t)config->vocab_size) return true;
  if (table->rows < 1 || table->rows > MODEL_MAX_VOCAB_SIZE)
    return error_input(sorter->error, "tensor %s has %" PRIu64 " rows, but may have from 1 to %d",
                       table->name, table->rows, MODEL_MAX_VOCAB_SIZE);
  if (!weight_of(embedding) || !weight_of(head))
    return error_input(sorter->error,
                       "tensor %s resizes the vocabulary from %d to %" PRIu64
                       ", but the adapter has no %s to match; add that to modules_to_save",
                       table->name, config->vocab_size, table->rows,
                       weight_of(head) ? "embed_tokens" : "lm_head");
  config->vocab_size = (int)table->rows;
  return true;
}

static bool check_shape(const struct sorter *sorter, const struct stored_tensor *tensor,
                        struct weight_shape shape) {
  if (!tensor ||
      (tensor->dimension_count == shape.dimension_count && tensor->rows == (uint64_t)shape.rows &&
       tensor->columns == (uint64_t)shape.columns))
    return true;
  return error_input(sorter->error,
                     "tensor %s has shape %" PRIu64 " x %" PRIu64
                     " in %d dimensions, but the base and the "
                     "adapter's config call for %d x %d in %d; is the base the right one?",
                     tensor->name, tensor->rows, tensor->columns, tensor->dimension_count,
                     shape.rows, shape.columns, shape.dimension_count);
}

static bool check_lora(const struct sorter *sorter, const struct found_module *module,
                       const struct lora *lora, struct weight_shape shape) {
  const struct stored_tensor *any = either(either(lora->a, lora->b), lora->magnitudes);
  if (!any) return true;
  if (!lora->a || !lora->b || shape.dimension_count != 2)
    return error_input(sorter->error, "tensor %s is not part of a pair of factors for a matrix",
                       any->name);
  if (module->lora.is_dora && lora->is_transposed)
    return error_input(sorter->error, "use_dora is not supported on the embedding");
  if (module->lora.is_dora != (lora->magnitudes != NULL))
    return error_input(sorter->error, "use_dora is %s, but tensor %s has %s lora_magnitude_vector",
                       module->lora.is_dora ? "true" : "false", any->name,
                       module->lora.is_dora ? "no" : "a");
  int inputs = lora->is_transposed ? shape.rows : shape.columns;
  int outputs = lora->is_transposed ? shape.columns : shape.rows;
  return check_shape(sorter, lora->a, (struct weight_shape){2, module->lora.rank, inputs}) &&
         check_shape(sorter, lora->b, (struct weight_shape){2, outputs, module->lora.rank}) &&
         check_shape(sorter, lora->magnitudes, (struct weight_shape){1, outputs, 1});
}

static bool settle_module(const struct sorter *sorter, int layer, enum module module,
                          struct change *change) {
  const struct found_module *found = &sorter->found[layer][module];
  *change = (struct change){
      .whole = {[PARAMETER_WEIGHT] = weight_of(found), [PARAMETER_BIAS] = found->parts[PART_BIAS]},
      .lora = {.a = found->parts[PART_A],
               .b = found->parts[PART_B],
               .is_transposed = module == MODULE_EMBEDDING,
               .scale = found->lora.scale,
               .magnitudes = found->parts[PART_MAGNITUDES]}};
  struct weight_shape shape = shape_of(sorter->config, module, PARAMETER_WEIGHT);
  return check_shape(sorter, change->whole[PARAMETER_WEIGHT], shape) &&
         check_shape(sorter, change->whole[PARAMETER_BIAS],
                     shape_of(sorter->config, module, PARAMETER_BIAS)) &&
         check_lora(sorter, found, &change->lora, shape);
}

bool adapter_tensors_sort(const struct safetensors *file, const struct adapter_config *settings,
                          struct model_config *config, struct layer_changes *layers,
                          struct error *error) {
  struct sorter sorter = {.settings = settings, .config = config, .error = error};
  sorter.found = memory_zeroed((size_t)config->layer_count, sizeof *sorter.found);
  bool ok = true;
  for (size_t i = 0; ok && i < file->tensors.count; i++)
    ok = place_tensor(&sorter, &file->tensors.items[i]);
  ok = ok && (sorter.found_count || error_input(error, "has no tensor for the text model")) &&
       settle_vocabulary(&sorter);
  for (int layer = 0; layer < config->layer_count; layer++)
    for (enum module module = 0; ok && module < MODULE_COUNT; module++)
      ok = settle_module(&sorter, layer, module, &layers[layer].modules[module]);
  free(sorter.found);
  return ok || error_prefix(error, "%s", file->path);
}
