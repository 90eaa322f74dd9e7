#include "worker/model/weight.h"

enum { PATCH_ROWS = 32, PATCH_COLUMNS = 128 };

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
  const struct mixture *mixture = &config->mixture;
  bool has_experts = mixture->expert_count > 0, has_shared = mixture->has_shared_expert;
  const struct draft_head *head = &config->draft_head;
  bool is_head = head->kind != DRAFT_HEAD_NONE, has_markov = head->markov_rank > 0;
  bool has_lm_head = !config->tied_embeddings && !head->borrows_lm_head;
  int input_ids = is_head ? head->target_vocab_size : config->vocab_size;
  int attention_inputs = head->kind == DRAFT_HEAD_EAGLE ? 2 * hidden : hidden;
  switch (role) {
  case WEIGHT_EMBEDDING: return only_if(!head->borrows_embedding, matrix(input_ids, hidden));
  case WEIGHT_HEAD: return only_if(has_lm_head, matrix(config->vocab_size, hidden));
  case WEIGHT_FINAL_NORM:
  case WEIGHT_ATTENTION_NORM:
  case WEIGHT_FFN_NORM: return vector(hidden);
  case WEIGHT_QUERY: return matrix(query, attention_inputs);
  case WEIGHT_KEY:
  case WEIGHT_VALUE: return matrix(kv, attention_inputs);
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
  case WEIGHT_ROUTER: return only_if(has_experts, matrix(mixture->expert_count, hidden));
  case WEIGHT_SHARED_GATE:
  case WEIGHT_SHARED_UP: return only_if(has_shared, matrix(mixture->ffn_size, hidden));
  case WEIGHT_SHARED_DOWN: return only_if(has_shared, matrix(hidden, mixture->ffn_size));
  case WEIGHT_EXPERT_GATE:
  case WEIGHT_EXPERT_UP: return only_if(has_experts, matrix(mixture->ffn_size, hidden));
  case WEIGHT_EXPERT_DOWN: return only_if(has_experts, matrix(hidden, mixture->ffn_size));
  case WEIGHT_FEATURES: return only_if(is_head, matrix(hidden, head->feature_count * hidden));
  case WEIGHT_FEATURE_NORM: return only_if(is_head, vector(hidden));
  case WEIGHT_MARKOV_TABLE: return only_if(has_markov, matrix(input_ids, head->markov_rank));
  case WEIGHT_MARKOV_HEAD:
    return only_if(has_markov, matrix(config->vocab_size, head->markov_rank));
  case WEIGHT_ROLE_COUNT: break;
  }
  return (struct weight_shape){0};
}

int weight_count(const struct model_config *config, enum weight_role role, int layer) {
  if (!weight_shape(config, role).dimension_count) return 0;
  if (!weight_is_per_layer(role)) return layer == 0;
  if (role >= WEIGHT_GATE && config->mixture.in_layer[layer] != (role >= WEIGHT_ROUTER)) return 0;
  return weight_is_per_expert(role) ? config->mixture.expert_count : 1;
}

struct weight_slice weight_sample(const struct model_config *config,
                                  const struct checkpoint *checkpoint, enum weight_role role,
                                  int layer, int row) {
  struct weight_shape shape = weight_shape(config, role);
  int expert = weight_is_per_expert(role) ? layer % config->mixture.expert_count : 0;
  struct weight_slice slice = {role, layer, {row, 1}, {0, shape.columns}, expert};
  if (shape.dimension_count == 1) {
    slice.rows = (struct range){0, shape.rows};
  } else if (checkpoint_may_transpose(checkpoint, role, layer)) {
    slice.rows.count = MIN(PATCH_ROWS, shape.rows - row);
    slice.columns.count = MIN(PATCH_COLUMNS, shape.columns);
  }
  return slice;
}
