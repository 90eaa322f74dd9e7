#include "worker/model/module.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "worker/base/numbers.h"
#include "worker/model/layout.h"
#include "worker/model/safetensors.h"

#define LAYERS "layers."

// Within the text model, or within one of its layers.
static const char *const PATHS[MODULE_COUNT] = {
    [MODULE_EMBEDDING] = "embed_tokens",
    [MODULE_FINAL_NORM] = "norm",
    [MODULE_HEAD] = "lm_head",
    [MODULE_ATTENTION_NORM] = "input_layernorm",
    [MODULE_QUERY] = "self_attn.q_proj",
    [MODULE_KEY] = "self_attn.k_proj",
    [MODULE_VALUE] = "self_attn.v_proj",
    [MODULE_QKV] = "self_attn.qkv_proj",
    [MODULE_OUT] = "self_attn.o_proj",
    [MODULE_QUERY_NORM] = "self_attn.q_norm",
    [MODULE_KEY_NORM] = "self_attn.k_norm",
    [MODULE_FFN_NORM] = "post_attention_layernorm",
    [MODULE_GATE] = "mlp.gate_proj",
    [MODULE_UP] = "mlp.up_proj",
    [MODULE_GATE_UP] = "mlp.gate_up_proj",
    [MODULE_DOWN] = "mlp.down_proj",
    [MODULE_ATTENTION] = "self_attn",
};

static const char *const SUFFIXES[PARAMETER_COUNT] = {"weight", "bias"};

static const struct {
  enum module module, fused_module;
  enum parameter parameter;
} HOMES[WEIGHT_ROLE_COUNT] = {
    [WEIGHT_EMBEDDING] = {MODULE_EMBEDDING, MODULE_EMBEDDING, PARAMETER_WEIGHT},
    [WEIGHT_FINAL_NORM] = {MODULE_FINAL_NORM, MODULE_FINAL_NORM, PARAMETER_WEIGHT},
    [WEIGHT_HEAD] = {MODULE_HEAD, MODULE_HEAD, PARAMETER_WEIGHT},
    [WEIGHT_ATTENTION_NORM] = {MODULE_ATTENTION_NORM, MODULE_ATTENTION_NORM, PARAMETER_WEIGHT},
    [WEIGHT_QUERY] = {MODULE_QUERY, MODULE_QKV, PARAMETER_WEIGHT},
    [WEIGHT_KEY] = {MODULE_KEY, MODULE_QKV, PARAMETER_WEIGHT},
    [WEIGHT_VALUE] = {MODULE_VALUE, MODULE_QKV, PARAMETER_WEIGHT},
    [WEIGHT_OUT] = {MODULE_OUT, MODULE_OUT, PARAMETER_WEIGHT},
    [WEIGHT_QUERY_BIAS] = {MODULE_QUERY, MODULE_QKV, PARAMETER_BIAS},
    [WEIGHT_KEY_BIAS] = {MODULE_KEY, MODULE_QKV, PARAMETER_BIAS},
    [WEIGHT_VALUE_BIAS] = {MODULE_VALUE, MODULE_QKV, PARAMETER_BIAS},
    [WEIGHT_OUT_BIAS] = {MODULE_OUT, MODULE_OUT, PARAMETER_BIAS},
    [WEIGHT_QUERY_NORM] = {MODULE_QUERY_NORM, MODULE_QUERY_NORM, PARAMETER_WEIGHT},
    [WEIGHT_KEY_NORM] = {MODULE_KEY_NORM, MODULE_KEY_NORM, PARAMETER_WEIGHT},
    [WEIGHT_FFN_NORM] = {MODULE_FFN_NORM, MODULE_FFN_NORM, PARAMETER_WEIGHT},
    [WEIGHT_GATE] = {MODULE_GATE, MODULE_GATE_UP, PARAMETER_WEIGHT},
    [WEIGHT_UP] = {MODULE_UP, MODULE_GATE_UP, PARAMETER_WEIGHT},
    [WEIGHT_DOWN] = {MODULE_DOWN, MODULE_DOWN, PARAMETER_WEIGHT},
    [WEIGHT_GATE_BIAS] = {MODULE_GATE, MODULE_GATE_UP, PARAMETER_BIAS},
    [WEIGHT_UP_BIAS] = {MODULE_UP, MODULE_GATE_UP, PARAMETER_BIAS},
    [WEIGHT_DOWN_BIAS] = {MODULE_DOWN, MODULE_DOWN, PARAMETER_BIAS},
};

// What torch.compile, DDP, activation checkpointing and FSDP put into a path, at any depth.
static const char *const WRAPPERS[] = {"_orig_mod.", "module.", "_checkpoint_wrapped_module.",
                                       "_fsdp_wrapped_module."};

// Where multimodal checkpoints keep their text model. Its head may also stand outside.
static const char *const NESTS[] = {"model.language_model.model.", "model.language_model.",
                                    "language_model.model.", "language_model."};

static enum module module_of(const struct model_config *config, enum weight_role role) {
  return config->has_fused_projections ? HOMES[role].fused_module : HOMES[role].module;
}

// Of the rows that the roles before `end` have in a parameter.
static struct weight_shape stack_roles(const struct model_config *config, enum module module,
                                       enum parameter parameter, enum weight_role end) {
  struct weight_shape stack = {0};
  for (enum weight_role role = 0; role < end; role++) {
    if (module_of(config, role) != module || HOMES[role].parameter != parameter) continue;
    struct weight_shape part = weight_shape(config, role);
    stack = (struct weight_shape){part.dimension_count, stack.rows + part.rows, part.columns};
  }
  return stack;
}

struct weight_source module_source(const struct model_config *config, enum weight_role role) {
  struct weight_source source = {module_of(config, role), HOMES[role].parameter, 0};
  source.first_row = stack_roles(config, source.module, source.parameter, role).rows;
  return source;
}

struct weight_shape module_shape(const struct model_config *config, enum module module,
                                 enum parameter parameter) {
  return stack_roles(config, module, parameter, WEIGHT_ROLE_COUNT);
}

bool module_check_shape(const struct stored_tensor *tensor, struct weight_shape expected,
                        struct error *error) {
  if (tensor->dimension_count != expected.dimension_count)
    return error_input(error, "tensor %s has %d dimensions, not %d", tensor->name,
                       tensor->dimension_count, expected.dimension_count);
  if (tensor->rows == (uint64_t)expected.rows && tensor->columns == (uint64_t)expected.columns)
    return true;
  return error_input(
      error, "tensor %s has shape %" PRIu64 " x %" PRIu64 ", but %s calls for %d x %d",
      tensor->name, tensor->rows, tensor->columns, CONFIG_FILE, expected.rows, expected.columns);
}

// Moves `text` past `prefix`, if it starts so.
static bool skip(const char **text, const char *prefix) {
  bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
  if (found) *text += strlen(prefix);
  return found;
}

static bool skip_any(const char **text, const char *const *prefixes, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (skip(text, prefixes[i])) return true;
  return false;
}

// `out` has room for all of `name`.
static void unwrap(char *out, const char *name) {
  while (*name) {
    if (skip_any(&name, WRAPPERS, COUNT_OF(WRAPPERS))) continue;
    size_t size = strcspn(name, ".");
    size += name[size] == '.';
    out = mempcpy(out, name, size);
    name += size;
  }
  *out = '\0';
}

// Takes only the one way to write each number.
static bool skip_layer(const char **text, int *layer) {
  if (!skip(text, LAYERS)) return false;
  long number = strtol(*text, NULL, 10);
  char written[32];
  snprintf(written, sizeof written, "%ld.", number);
  *layer = (int)number;
  return number >= 0 && number < MODEL_MAX_LAYERS && skip(text, written);
}

struct tensor_name module_parse_name(const struct model_config *config, const char *name) {
  struct tensor_name parsed = {0}, unknown = {0}, unused = {.kind = NAME_UNUSED};
  if (strlen(name) >= sizeof parsed.path) return unknown;
  unwrap(parsed.path, name);
  if (fnmatch("*.rotary_emb.inv_freq", parsed.path, 0) == 0) return unused;

  const char *rest = parsed.path;
  bool in_model =
      config->is_nested ? skip_any(&rest, NESTS, COUNT_OF(NESTS)) : skip(&rest, "model.");
  bool in_layer = in_model && strncmp(rest, LAYERS, strlen(LAYERS)) == 0;
  if (in_layer && !skip_layer(&rest, &parsed.layer)) return unknown;
  for (parsed.module = 0; parsed.module < MODULE_COUNT; parsed.module++) {
    const char *suffix = rest;
    if (module_is_per_layer(parsed.module) != in_layer) continue;
    if (!in_model && parsed.module != MODULE_HEAD) continue;
    if (!skip(&suffix, PATHS[parsed.module]) || !skip(&suffix, ".")) continue;
    snprintf(parsed.suffix, sizeof parsed.suffix, "%s", suffix);
    parsed.path[suffix - 1 - parsed.path] = '\0';
    parsed.kind = NAME_OF_MODULE;
    return parsed;
  }
  return config->is_nested && !in_model ? unused : unknown;
}

enum parameter module_parse_parameter(const char *suffix) {
  enum parameter parameter = 0;
  while (parameter < PARAMETER_COUNT && strcmp(suffix, SUFFIXES[parameter]) != 0) parameter++;
  return parameter;
}

char *module_tensor_name(enum module module, int layer, enum parameter parameter) {
  const char *path = PATHS[module], *suffix = SUFFIXES[parameter];
  if (module_is_per_layer(module))
    return string_format("model." LAYERS "%d.%s.%s", layer, path, suffix);
  return string_format("%s%s.%s", module == MODULE_HEAD ? "" : "model.", path, suffix);
}
