#include "worker/model/stored.h"

#include "worker/model/layout.h"

enum { COMPARED_BLOCK_BYTES = 256 << 10 };

struct adoption {
  const struct stored_tensor *tensor;
  bool is_preferred; // Of two with one name, the one where the index puts it is.
};

static bool put(struct adoption adoption, const struct stored_tensor **slot, struct error *error) {
  if (*slot && strcmp((*slot)->name, adoption.tensor->name) != 0)
    return error_input(error, "tensors %s and %s are the same weight; remove one", (*slot)->name,
                       adoption.tensor->name);
  if (!*slot || adoption.is_preferred) *slot = adoption.tensor;
  return true;
}

static bool refuse_extra(const struct stored_tensor *tensor, struct error *error) {
  return error_input(error, "tensor %s is not part of the model that %s describes", tensor->name,
                     CONFIG_FILE);
}

// Returns false if `suffix` is no scale of attention's. Those that are not the cache's go unused.
static bool adopt_attention_scale(struct stored_layer *layer, const struct stored_tensor *tensor,
                                  const char *suffix) {
  static const char *const SUFFIXES[] = {"k_scale",    "v_scale",      "kv_scale",    "q_scale",
                                         "prob_scale", "k_zero_point", "v_zero_point"};
  enum { KEYS, VALUES, BOTH };
  for (size_t i = 0; i < COUNT_OF(SUFFIXES); i++) {
    if (strcmp(suffix, SUFFIXES[i]) != 0) continue;
    if (i == KEYS || i == BOTH) layer->kv_scales[KEYS] = tensor;
    if (i == VALUES || i == BOTH) layer->kv_scales[VALUES] = tensor;
    return true;
  }
  return false;
}

static bool adopt_stack(struct stored_layer *layer, const struct model_config *config,
                        struct adoption adoption, const char *suffix, struct error *error) {
  enum stacked_part part;
  return stacked_check(config, adoption.tensor, suffix, &part, error) &&
         put(adoption, &layer->stacks[part], error);
}

static bool adopt_tensor(struct stored *stored, const struct model_config *config,
                         struct adoption adoption, struct error *error) {
  const struct stored_tensor *tensor = adoption.tensor;
  struct tensor_name name = module_parse_name(config, tensor->name);
  if (name.kind == NAME_UNUSED) return true;
  if (name.kind == NAME_UNKNOWN)
    return error_input(error, "tensor %s is not part of any supported model", tensor->name);
  if (name.layer >= config->layer_count ||
      name.expert >= module_count(config, name.module, name.layer))
    return refuse_extra(tensor, error);
  if (name.module == MODULE_EXPERTS)
    return adopt_stack(&stored->layers[name.layer], config, adoption, name.suffix, error);
  struct stored_module *module = stored_module_of(stored, name.module, name.layer, name.expert);
  enum code_dialect dialect = config->quantization.dialect;
  if (dialect && adopt_attention_scale(&stored->layers[name.layer], tensor, name.suffix))
    return true;
  enum quantised_part part = quantised_part_of(dialect, tensor, name.suffix);
  if (part != PART_COUNT)
    return part == PART_UNUSED || put(adoption, &module->quantised.parts[part], error);

  enum parameter parameter = module_parse_parameter(name.suffix);
  if (parameter == PARAMETER_COUNT)
    return error_input(error,
                       "tensor %s is not part of any supported model, nor of a quantization_config "
                       "in %s",
                       tensor->name, CONFIG_FILE);
  // A tied model may store its head all the same.
  bool is_tied_head = name.module == MODULE_HEAD && config->tied_embeddings;
  struct weight_shape shape =
      module_shape(config, is_tied_head ? MODULE_EMBEDDING : name.module, parameter);
  // AutoGPTQ gave every matrix a bias, of zeros.
  if (!shape.dimension_count && parameter == PARAMETER_BIAS && dialect == DIALECT_GPTQ) return true;
  if (!shape.dimension_count) return refuse_extra(tensor, error);
  if (!tensor->is_float)
    return error_input(error, "tensor %s has dtype %s, which no quantization_config in %s explains",
                       tensor->name, tensor->type, CONFIG_FILE);
  return module_check_shape(tensor, shape, error) &&
         put(adoption, &module->parameters[parameter], error);
}

static bool open_files(struct stored *stored, const struct model_config *config, const char *folder,
                       const struct layout *layout, struct error *error) {
  stored->files = NEW(struct safetensors, layout->files.count);
  for (size_t i = 0; i < layout->files.count; i++) {
    const char *name = layout->files.items[i];
    struct safetensors *file = &stored->files[stored->file_count++];
    if (!safetensors_open(folder, name, file, error)) return false;
    for (size_t j = 0; j < file->tensors.count; j++) {
      const struct stored_tensor *tensor = &file->tensors.items[j];
      struct adoption adoption = {tensor, layout_places(layout, tensor->name, name)};
      if (!adopt_tensor(stored, config, adoption, error))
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
static bool tie_embeddings(struct stored *stored, struct model_config *config,
                           struct error *error) {
  struct stored_module *modules = stored->layers[0].modules;
  const struct stored_tensor *head = modules[MODULE_HEAD].parameters[PARAMETER_WEIGHT];
  const struct stored_tensor *embedding = modules[MODULE_EMBEDDING].parameters[PARAMETER_WEIGHT];
  if (modules[MODULE_HEAD].quantised.parts[PART_CODES]) config->tied_embeddings = false;
  if (!config->tied_embeddings || !head) return true;
  if (embedding) return compare_tensors(embedding, head, &config->tied_embeddings, error);
  modules[MODULE_EMBEDDING].parameters[PARAMETER_WEIGHT] = head;
  return true;
}

static bool lacks(const struct stored *stored, enum module which) {
  const struct stored_module *module = stored_module_of(stored, which, 0, 0);
  return !module->parameters[PARAMETER_WEIGHT] && !module->quantised.parts[PART_CODES];
}

// A draft head borrows what it lacks from its target.
static void find_borrowed(const struct stored *stored, struct model_config *config) {
  struct draft_head *head = &config->draft_head;
  head->borrows_embedding = head->kind && lacks(stored, MODULE_EMBEDDING);
  head->borrows_lm_head = head->kind == DRAFT_HEAD_BLOCK && lacks(stored, MODULE_HEAD) &&
                          config->vocab_size == head->target_vocab_size;
}

static bool check_module(const struct stored_module *module, enum module which,
                         const struct model_config *config, struct error *error) {
  const struct stored_tensor *any = NULL, *weight = module->parameters[PARAMETER_WEIGHT];
  for (enum quantised_part part = 0; !any && part < PART_COUNT; part++)
    any = module->quantised.parts[part];
  if (!any) return true;
  struct weight_shape shape = module_shape(config, which, PARAMETER_WEIGHT);
  if (shape.dimension_count != 2 || config->quantization.format.kind == FORMAT_PLAIN)
    return refuse_extra(any, error);
  if (which == MODULE_EMBEDDING || which == MODULE_MARKOV_TABLE)
    return error_input(error, "tensor %s: a quantised embedding is not supported", any->name);
  if (weight)
    return error_input(error, "tensor %s is there, but %s is not quantised", any->name,
                       weight->name);
  return quantised_check(&module->quantised, &config->quantization, shape, error);
}

// Modules that become one matrix on the device, or one run of matrices.
static const struct alike {
  enum module first, last;
} ALIKE[] = {{MODULE_QUERY, MODULE_VALUE},
             {MODULE_GATE, MODULE_UP},
             {MODULE_SHARED_GATE, MODULE_SHARED_UP},
             {MODULE_EXPERT_GATE, MODULE_EXPERT_UP},
             {MODULE_EXPERT_DOWN, MODULE_EXPERT_DOWN}};

static bool check_alike(const struct stored *stored, const struct model_config *config, int layer,
                        struct alike alike, struct error *error) {
  const struct stored_tensor *codes = NULL, *plain = NULL;
  for (enum module module = alike.first; module <= alike.last; module++)
    for (int expert = 0; expert < module_count(config, module, layer); expert++) {
      const struct stored_module *at = stored_module_of(stored, module, layer, expert);
      if (at->quantised.parts[PART_CODES]) codes = at->quantised.parts[PART_CODES];
      if (at->parameters[PARAMETER_WEIGHT]) plain = at->parameters[PARAMETER_WEIGHT];
    }
  return !codes || !plain ||
         error_input(error, "tensor %s is quantised and %s is not, but they must be alike",
                     codes->name, plain->name);
}

static bool check_quantised(struct stored *stored, const struct model_config *config,
                            struct error *error) {
  bool is_first = true;
  for (int layer = 0; layer < config->layer_count; layer++) {
    for (enum module module = 0; module < MODULE_COUNT; module++)
      for (int expert = 0; expert < module_count(config, module, layer); expert++) {
        const struct stored_module *at = stored_module_of(stored, module, layer, expert);
        if (!check_module(at, module, config, error)) return false;
        const struct stored_tensor *scales = at->quantised.parts[PART_SCALES];
        if (!scales) continue;
        stored->scale_dtype =
            is_first || scales->dtype == stored->scale_dtype ? scales->dtype : DTYPE_F32;
        is_first = false;
      }
    for (size_t i = 0; i < COUNT_OF(ALIKE); i++)
      if (!check_alike(stored, config, layer, ALIKE[i], error)) return false;
  }
  return true;
}

static bool refuse_missing(const struct model_config *config, enum weight_role role, int layer,
                           int expert, struct error *error) {
  char *name = module_tensor_name(config, role, layer, expert);
  bool could_be_tied = role == WEIGHT_HEAD && !config->draft_head.kind;
  error_input(error, "tensor %s is missing, and %s %s", name, CONFIG_FILE,
              could_be_tied ? "does not set tie_word_embeddings" : "calls for it");
  free(name);
  return false;
}

// Checks that one tensor holds a weight, and takes in its dtype.
static bool survey_weight(struct stored *stored, const struct model_config *config,
                          enum weight_role role, int layer, int expert, struct error *error) {
  struct weight_source source = module_source(config, role);
  const struct stored_module *module = stored_module_of(stored, source.module, layer, expert);
  bool is_quantised = stored_is_quantised(stored, source, layer, expert);
  const struct stored_tensor *stack = stored_stack_of(stored, role, layer);
  const struct stored_tensor *tensor =
      is_quantised ? module->quantised.parts[PART_CODES] : module->parameters[source.parameter];
  if (stack && !put((struct adoption){stack, true}, &tensor, error)) return false;
  if (!tensor) return refuse_missing(config, role, layer, expert, error);
  if (is_quantised) return true;
  if (role == WEIGHT_EMBEDDING) stored->dtype = tensor->dtype;
  if (tensor->dimension_count > 1 && tensor->dtype != stored->dtype) stored->dtype = DTYPE_F32;
  return true;
}

static bool survey_tensors(struct stored *stored, const struct model_config *config,
                           struct error *error) {
  for (int layer = 0; layer < config->layer_count; layer++)
    for (enum weight_role role = WEIGHT_EMBEDDING; role < WEIGHT_ROLE_COUNT; role++)
      for (int expert = 0; expert < weight_count(config, role, layer); expert++)
        if (!survey_weight(stored, config, role, layer, expert, error)) return false;
  return true;
}

bool stored_open(const char *folder, struct model_config *config, struct stored *stored,
                 struct error *error) {
  *stored = (struct stored){.layer_count = config->layer_count,
                            .layers = NEW(struct stored_layer, (size_t)config->layer_count)};
  for (int i = 0; i < config->layer_count; i++)
    if (config->mixture.in_layer[i])
      stored->layers[i].experts =
          memory_zeroed((size_t)config->mixture.expert_count, sizeof *stored->layers[i].experts);
  config->draft_head.borrows_embedding = config->draft_head.borrows_lm_head = false;
  struct layout layout;
  bool ok = layout_read(folder, &layout, error) &&
            open_files(stored, config, folder, &layout, error) &&
            tie_embeddings(stored, config, error);
  layout_free(&layout);
  if (!ok) return false;
  find_borrowed(stored, config);
  return (check_quantised(stored, config, error) && survey_tensors(stored, config, error)) ||
         error_prefix(error, "%s", folder);
}

void stored_close(struct stored *stored) {
  for (size_t i = 0; i < stored->file_count; i++) safetensors_close(&stored->files[i]);
  for (int i = 0; i < stored->layer_count; i++) free(stored->layers[i].experts);
  free(stored->files);
  free(stored->layers);
}
