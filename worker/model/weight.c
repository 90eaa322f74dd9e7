#include "worker/model/weight.h"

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
