#include "worker/model/module.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "worker/base/numbers.h"
#include "worker/model/draft_tensors.h"
#include "worker/model/layout.h"
#include "worker/model/safetensors.h"

#define LAYERS "layers."

// Within the text model, or within one of its layers. # is an expert's number.
static const char *const PATHS[MODULE_COUNT] = {
    [MODULE_EMBEDDING] = "embed_tokens",
    [MODULE_FINAL_NORM] = "norm",
    [MODULE_HEAD] = "lm_head",
    [MODULE_FEATURES] = "fc",
    [MODULE_FEATURE_NORM] = "hidden_norm",
    [MODULE_MARKOV_TABLE] = "markov_head.markov_w1",
    [MODULE_MARKOV_HEAD] = "markov_head.markov_w2",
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
    [MODULE_ROUTER] = "mlp.gate",
    [MODULE_SHARED_GATE] = "mlp.shared_expert.gate_proj",
    [MODULE_SHARED_UP] = "mlp.shared_expert.up_proj",
    [MODULE_SHARED_DOWN] = "mlp.shared_expert.down_proj",
    [MODULE_EXPERT_GATE] = "mlp.experts.#.gate_proj",
    [MODULE_EXPERT_UP] = "mlp.experts.#.up_proj",
    [MODULE_EXPERT_DOWN] = "mlp.experts.#.down_proj",
    [MODULE_EXPERTS] = "mlp.experts",
    [MODULE_ATTENTION] = "self_attn",
};

// A family's own, which are read beside those above.
static const char *const OWN_PATHS[NAMING_COUNT][MODULE_COUNT] = {
    [NAMING_MIXTRAL][MODULE_ROUTER] = "block_sparse_moe.gate",
    [NAMING_MIXTRAL][MODULE_EXPERT_GATE] = "block_sparse_moe.experts.#.w1",
    [NAMING_MIXTRAL][MODULE_EXPERT_UP] = "block_sparse_moe.experts.#.w3",
    [NAMING_MIXTRAL][MODULE_EXPERT_DOWN] = "block_sparse_moe.experts.#.w2",
    [NAMING_MIXTRAL][MODULE_EXPERTS] = "block_sparse_moe.experts",
    [NAMING_LLAMA4][MODULE_GATE] = "feed_forward.gate_proj",
    [NAMING_LLAMA4][MODULE_UP] = "feed_forward.up_proj",
    [NAMING_LLAMA4][MODULE_DOWN] = "feed_forward.down_proj",
    [NAMING_LLAMA4][MODULE_ROUTER] = "feed_forward.router",
    [NAMING_LLAMA4][MODULE_SHARED_GATE] = "feed_forward.shared_expert.gate_proj",
    [NAMING_LLAMA4][MODULE_SHARED_UP] = "feed_forward.shared_expert.up_proj",
    [NAMING_LLAMA4][MODULE_SHARED_DOWN] = "feed_forward.shared_expert.down_proj",
    [NAMING_LLAMA4][MODULE_EXPERT_GATE] = "feed_forward.experts.#.gate_proj",
    [NAMING_LLAMA4][MODULE_EXPERT_UP] = "feed_forward.experts.#.up_proj",
    [NAMING_LLAMA4][MODULE_EXPERT_DOWN] = "feed_forward.experts.#.down_proj",
    [NAMING_LLAMA4][MODULE_EXPERTS] = "feed_forward.experts",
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
    [WEIGHT_ROUTER] = {MODULE_ROUTER, MODULE_ROUTER, PARAMETER_WEIGHT},
    [WEIGHT_SHARED_GATE] = {MODULE_SHARED_GATE, MODULE_SHARED_GATE, PARAMETER_WEIGHT},
    [WEIGHT_SHARED_UP] = {MODULE_SHARED_UP, MODULE_SHARED_UP, PARAMETER_WEIGHT},
    [WEIGHT_SHARED_DOWN] = {MODULE_SHARED_DOWN, MODULE_SHARED_DOWN, PARAMETER_WEIGHT},
    [WEIGHT_EXPERT_GATE] = {MODULE_EXPERT_GATE, MODULE_EXPERT_GATE, PARAMETER_WEIGHT},
    [WEIGHT_EXPERT_UP] = {MODULE_EXPERT_UP, MODULE_EXPERT_UP, PARAMETER_WEIGHT},
    [WEIGHT_EXPERT_DOWN] = {MODULE_EXPERT_DOWN, MODULE_EXPERT_DOWN, PARAMETER_WEIGHT},
    [WEIGHT_FEATURES] = {MODULE_FEATURES, MODULE_FEATURES, PARAMETER_WEIGHT},
    [WEIGHT_FEATURE_NORM] = {MODULE_FEATURE_NORM, MODULE_FEATURE_NORM, PARAMETER_WEIGHT},
    [WEIGHT_MARKOV_TABLE] = {MODULE_MARKOV_TABLE, MODULE_MARKOV_TABLE, PARAMETER_WEIGHT},
    [WEIGHT_MARKOV_HEAD] = {MODULE_MARKOV_HEAD, MODULE_MARKOV_HEAD, PARAMETER_WEIGHT},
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

int module_count(const struct model_config *config, enum module module, int layer) {
  if (module < MODULE_GATE || module == MODULE_ATTENTION) return 1;
  if (config->mixture.in_layer[layer] != (module >= MODULE_ROUTER)) return 0;
  return module_is_per_expert(module) ? config->mixture.expert_count : 1;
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
static bool skip_number(const char **text, int limit, int *found) {
  long number = strtol(*text, NULL, 10);
  char written[32];
  snprintf(written, sizeof written, "%ld", number);
  if (number < 0 || number >= limit || !skip(text, written)) return false;
  *found = (int)number;
  return true;
}

static bool skip_layer(const char **text, int *layer) {
  return skip(text, LAYERS) && skip_number(text, MODEL_MAX_LAYERS, layer) && skip(text, ".");
}

// What follows `path` and its dot in `text`, or NULL.
static const char *suffix_after(const char *text, const char *path, int *expert) {
  if (!path) return NULL;
  *expert = 0;
  for (; *path; path++)
    if (*path == '#' ? !skip_number(&text, MODEL_MAX_EXPERTS, expert) : *text++ != *path)
      return NULL;
  return skip(&text, ".") ? text : NULL;
}

struct tensor_name module_parse_name(const struct model_config *config, const char *name) {
  struct tensor_name parsed = {0}, unknown = {0}, unused = {.kind = NAME_UNUSED};
  if (strlen(name) >= sizeof parsed.path) return unknown;
  unwrap(parsed.path, name);
  if (fnmatch("*.rotary_emb.inv_freq", parsed.path, 0) == 0) return unused;
  if (config->draft_head.kind && !draft_tensors_rename(config, parsed.path, sizeof parsed.path))
    return unused;

  const char *rest = parsed.path;
  bool in_model =
      config->is_nested ? skip_any(&rest, NESTS, COUNT_OF(NESTS)) : skip(&rest, "model.");
  bool in_layer = in_model && strncmp(rest, LAYERS, strlen(LAYERS)) == 0;
  if (in_layer && !skip_layer(&rest, &parsed.layer)) return unknown;
  for (parsed.module = 0; parsed.module < MODULE_COUNT; parsed.module++) {
    if (module_is_per_layer(parsed.module) != in_layer) continue;
    if (!in_model && parsed.module != MODULE_HEAD) continue;
    const char *suffix = suffix_after(rest, PATHS[parsed.module], &parsed.expert);
    if (!suffix)
      suffix = suffix_after(rest, OWN_PATHS[config->ffn_naming][parsed.module], &parsed.expert);
    if (!suffix) continue;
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

char *module_tensor_name(const struct model_config *config, enum weight_role role, int layer,
                         int expert) {
  enum module module = module_of(config, role);
  const char *own = OWN_PATHS[config->ffn_naming][module], *path = own ? own : PATHS[module];
  const char *suffix = SUFFIXES[HOMES[role].parameter], *mark = strchr(path, '#');
  const char *nest =
      config->is_nested && config->ffn_naming == NAMING_LLAMA4 ? "language_model." : "";
  if (config->draft_head.kind)
    return module_is_per_layer(module) ? string_format(LAYERS "%d.%s.%s", layer, path, suffix)
                                       : string_format("%s.%s", path, suffix);
  if (mark)
    return string_format("%smodel." LAYERS "%d.%.*s%d%s.%s", nest, layer, (int)(mark - path), path,
                         expert, mark + 1, suffix);
  if (module_is_per_layer(module))
    return string_format("%smodel." LAYERS "%d.%s.%s", nest, layer, path, suffix);
  return string_format("%s%s%s.%s", nest, module == MODULE_HEAD ? "" : "model.", path, suffix);
}
