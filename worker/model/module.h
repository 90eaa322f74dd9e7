// The modules that a checkpoint stores its weights in, and the names of their tensors. A name is a
// module's path and a suffix, as in "model.layers.3.mlp.up_proj" and "weight".
#pragma once

#include "worker/model/weight.h"

enum module {
  MODULE_EMBEDDING,
  MODULE_FINAL_NORM,
  MODULE_HEAD,
  MODULE_FEATURES,
  MODULE_FEATURE_NORM,
  MODULE_MARKOV_TABLE,
  MODULE_MARKOV_HEAD,
  // Each layer has its own of the rest.
  MODULE_ATTENTION_NORM,
  MODULE_QUERY,
  MODULE_KEY,
  MODULE_VALUE,
  MODULE_QKV, // The rows of the three above, in a family that fuses them.
  MODULE_OUT,
  MODULE_QUERY_NORM,
  MODULE_KEY_NORM,
  MODULE_FFN_NORM,
  MODULE_GATE,
  MODULE_UP,
  MODULE_GATE_UP, // Likewise.
  MODULE_DOWN,
  MODULE_ROUTER,
  MODULE_SHARED_GATE,
  MODULE_SHARED_UP,
  MODULE_SHARED_DOWN,
  // Each expert has its own of these three.
  MODULE_EXPERT_GATE,
  MODULE_EXPERT_UP,
  MODULE_EXPERT_DOWN,
  // Last, since their paths start others.
  MODULE_EXPERTS,   // It has the tensors of stacked.h.
  MODULE_ATTENTION, // It has only the KV cache's scales.
  MODULE_COUNT,
};

enum parameter { PARAMETER_WEIGHT, PARAMETER_BIAS, PARAMETER_COUNT };

enum { MODULE_NAME_BYTES = 256 };

static inline bool module_is_per_layer(enum module module) {
  return module >= MODULE_ATTENTION_NORM;
}

static inline bool module_is_per_expert(enum module module) {
  return module >= MODULE_EXPERT_GATE && module <= MODULE_EXPERT_DOWN;
}

// How many such modules a layer has room for. It tells dense layers from those with experts.
int module_count(const struct model_config *config, enum module module, int layer);

// A role's values are the rows of a module's parameter from `first_row` on.
struct weight_source {
  enum module module;
  enum parameter parameter;
  int first_row;
};

struct weight_source module_source(const struct model_config *config, enum weight_role role);

// With no dimensions where the model has no such parameter.
struct weight_shape module_shape(const struct model_config *config, enum module module,
                                 enum parameter parameter);

// Refuses a tensor whose shape is not `expected`.
struct stored_tensor;
bool module_check_shape(const struct stored_tensor *tensor, struct weight_shape expected,
                        struct error *error);

enum name_kind {
  NAME_UNKNOWN,
  NAME_UNUSED, // What transformers recomputes, a tower beside the text model, or a head's extras.
  NAME_OF_MODULE,
};

struct tensor_name {
  enum name_kind kind;
  enum module module;
  int layer; // 0 outside the layers.
  int expert;
  char path[MODULE_NAME_BYTES];   // Of the module, as stored, less what training wrappers add.
  char suffix[MODULE_NAME_BYTES]; // All that follows the path and its dot.
};

// The model need not have the module, layer or expert that a name turns out to have.
struct tensor_name module_parse_name(const struct model_config *config, const char *name);

// The parameter that a suffix names, or PARAMETER_COUNT.
enum parameter module_parse_parameter(const char *suffix);

// The usual name of the tensor that holds a weight, to be freed.
char *module_tensor_name(const struct model_config *config, enum weight_role role, int layer,
                         int expert);
