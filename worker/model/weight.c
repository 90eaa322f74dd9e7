#include "worker/model/weight.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LAYER_PREFIX "model.layers."

static const char *const NAMES[WEIGHT_ROLE_COUNT] = {
    [WEIGHT_EMBEDDING] = "model.embed_tokens.weight",
    [WEIGHT_FINAL_NORM] = "model.norm.weight",
    [WEIGHT_HEAD] = "lm_head.weight",
    [WEIGHT_ATTENTION_NORM] = "input_layernorm.weight",
    [WEIGHT_QUERY] = "self_attn.q_proj.weight",
    [WEIGHT_KEY] = "self_attn.k_proj.weight",
    [WEIGHT_VALUE] = "self_attn.v_proj.weight",
    [WEIGHT_OUT] = "self_attn.o_proj.weight",
    [WEIGHT_QUERY_BIAS] = "self_attn.q_proj.bias",
    [WEIGHT_KEY_BIAS] = "self_attn.k_proj.bias",
    [WEIGHT_VALUE_BIAS] = "self_attn.v_proj.bias",
    [WEIGHT_OUT_BIAS] = "self_attn.o_proj.bias",
    [WEIGHT_QUERY_NORM] = "self_attn.q_norm.weight",
    [WEIGHT_KEY_NORM] = "self_attn.k_norm.weight",
    [WEIGHT_FFN_NORM] = "post_attention_layernorm.weight",
    [WEIGHT_GATE] = "mlp.gate_proj.weight",
    [WEIGHT_UP] = "mlp.up_proj.weight",
    [WEIGHT_DOWN] = "mlp.down_proj.weight",
    [WEIGHT_GATE_BIAS] = "mlp.gate_proj.bias",
    [WEIGHT_UP_BIAS] = "mlp.up_proj.bias",
    [WEIGHT_DOWN_BIAS] = "mlp.down_proj.bias",
};

static struct weight_shape matrix(int rows, int columns) {
  return (struct weight_shape){2, rows, columns};
}

static struct weight_shape vector(int size) {
  return (struct weight_shape){1, size, 1};
}

static struct weight_shape only_if(bool present, struct weight_shape shape) {
  return present ? shape : (struct weight_shape){0};
}

struct weight_shape weight_shape(const struct model_config *config, enum weight_role role) {
  int hidden = config->hidden_size, ffn = config->ffn_size;
  int query = config->head_count * config->head_size;
  int kv = config->kv_head_count * config->head_size;
  switch (role) {
  case WEIGHT_EMBEDDING: return matrix(config->vocab_size, hidden);
  case WEIGHT_HEAD: return only_if(!config->tied_embeddings, matrix(config->vocab_size, hidden));
  case WEIGHT_FINAL_NORM:
  case WEIGHT_ATTENTION_NORM:
  case WEIGHT_FFN_NORM: return vector(hidden);
  case WEIGHT_QUERY: return matrix(query, hidden);
  case WEIGHT_KEY:
  case WEIGHT_VALUE: return matrix(kv, hidden);
  case WEIGHT_OUT: return matrix(hidden, query);
  case WEIGHT_QUERY_BIAS: return only_if(config->qkv_bias, vector(query));
  case WEIGHT_KEY_BIAS:
  case WEIGHT_VALUE_BIAS: return only_if(config->qkv_bias, vector(kv));
  case WEIGHT_OUT_BIAS: return only_if(config->out_bias, vector(hidden));
  case WEIGHT_QUERY_NORM:
  case WEIGHT_KEY_NORM: return only_if(config->qk_norm, vector(config->head_size));
  case WEIGHT_GATE:
  case WEIGHT_UP: return matrix(ffn, hidden);
  case WEIGHT_DOWN: return matrix(hidden, ffn);
  case WEIGHT_GATE_BIAS:
  case WEIGHT_UP_BIAS: return only_if(config->ffn_bias, vector(ffn));
  case WEIGHT_DOWN_BIAS: return only_if(config->ffn_bias, vector(hidden));
  case WEIGHT_ROLE_COUNT: break;
  }
  return (struct weight_shape){0};
}

struct weight_name weight_name(enum weight_role role, int layer) {
  struct weight_name name;
  if (weight_is_per_layer(role))
    snprintf(name.text, sizeof name.text, LAYER_PREFIX "%d.%s", layer, NAMES[role]);
  else
    snprintf(name.text, sizeof name.text, "%s", NAMES[role]);
  return name;
}

bool weight_parse_name(const char *name, enum weight_role *role, int *layer) {
  bool in_layer = strncmp(name, LAYER_PREFIX, strlen(LAYER_PREFIX)) == 0;
  long number = in_layer ? strtol(name + strlen(LAYER_PREFIX), NULL, 10) : 0;
  if (number < 0 || number >= MODEL_MAX_LAYERS) return false;
  *layer = (int)number;
  for (*role = WEIGHT_EMBEDDING; *role < WEIGHT_ROLE_COUNT; (*role)++)
    if (strcmp(name, weight_name(*role, *layer).text) == 0) return true;
  return false;
}
