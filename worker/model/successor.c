#include "worker/model/successor.h"

#include <math.h>
#include <string.h>

#include "worker/base/memory.h"
#include "worker/base/numbers.h"
#include "worker/model/fingerprint.h"
#include "worker/model/weight.h"

struct pair {
  const char *key;
  double served, next;
};

#define PAIR(key, field)                                                                           \
  { key, served->field, next->field }

static bool check_pairs(const struct pair *pairs, size_t count, struct error *error) {
  for (const struct pair *pair = pairs; pair < pairs + count; pair++)
    if (pair->served != pair->next)
      return error_input(error, "%s is %.7g, and the group's is %.7g", pair->key, pair->next,
                         pair->served);
  return true;
}

bool successor_check_model(const struct model_config *served, const struct model_config *next,
                           struct error *error) {
  struct pair pairs[] = {PAIR("num_hidden_layers", layer_count),
                         PAIR("hidden_size", hidden_size),
                         PAIR("the number of experts", mixture.expert_count),
                         PAIR("num_experts_per_tok", mixture.choice_count),
                         PAIR("an expert's intermediate size", mixture.ffn_size),
                         PAIR("norm_topk_prob", mixture.renormalises),
                         PAIR("intermediate_size", ffn_size),
                         PAIR("vocab_size", vocab_size),
                         PAIR("num_attention_heads", head_count),
                         PAIR("num_key_value_heads", kv_head_count),
                         PAIR("head_dim", head_size),
                         PAIR("max_position_embeddings", max_context),
                         PAIR("rms_norm_eps", norm_epsilon),
                         PAIR("tie_word_embeddings", tied_embeddings),
                         PAIR("attention_bias", qkv_bias),
                         PAIR("mlp_bias", ffn_bias)};
  if (!check_pairs(pairs, COUNT_OF(pairs), error)) return false;
  for (int layer = 0; layer < served->layer_count; layer++) {
    struct pair of_layer[] = {PAIR("sliding_window", windows[layer]),
                              PAIR("attention_chunk_size", chunks[layer]),
                              PAIR("whether it has experts", mixture.in_layer[layer])};
    if (!check_pairs(of_layer, COUNT_OF(of_layer), error))
      return error_prefix(error, "layer %d", layer);
  }
  for (int i = 0; i < served->head_size / 2; i++)
    if (served->rope_frequencies[i] != next->rope_frequencies[i])
      return error_input(error, "rope_theta or rope_scaling is not the group's");
  return fingerprint_config(served) == fingerprint_config(next) ||
         error_input(error,
                     "model_type, a multiplier, or where and how RoPE applies is not the group's");
}

struct id_set {
  const int32_t *ids;
  int count;
};

// An id of `some` that `all` lacks, or -1.
static int32_t find_extra(struct id_set some, struct id_set all) {
  for (int i = 0; i < some.count; i++) {
    bool is_found = false;
    for (int j = 0; j < all.count; j++) is_found |= all.ids[j] == some.ids[i];
    if (!is_found) return some.ids[i];
  }
  return -1;
}

static bool check_ids(const char *key, struct id_set served, struct id_set next,
                      struct error *error) {
  int32_t added = find_extra(next, served), dropped = find_extra(served, next);
  if (added >= 0) return error_input(error, "%s has %d, unlike the group's", key, added);
  return dropped < 0 || error_input(error, "%s lacks %d, unlike the group's", key, dropped);
}

static bool check_stops(const struct generation_settings *served,
                        const struct generation_settings *next, struct error *error) {
  bool are_alike = served->stop_count == next->stop_count;
  for (int i = 0; are_alike && i < next->stop_count; i++)
    are_alike = strcmp(served->stops[i], next->stops[i]) == 0;
  return are_alike || error_input(error, "stop_strings are not the group's");
}

bool successor_check_generation(const struct generation_settings *served,
                                const struct generation_settings *next, struct error *error) {
  struct pair pairs[] = {PAIR("the default temperature", defaults.temperature),
                         PAIR("the default top_k", defaults.top_k),
                         PAIR("the default top_p", defaults.top_p),
                         PAIR("the default min_p", defaults.min_p),
                         PAIR("the default repetition_penalty", defaults.repetition_penalty)};
  return check_ids("eos_token_id", (struct id_set){served->eos_ids, served->eos_count},
                   (struct id_set){next->eos_ids, next->eos_count}, error) &&
         check_ids("suppress_tokens or bad_words_ids",
                   (struct id_set){served->banned_ids, served->banned_count},
                   (struct id_set){next->banned_ids, next->banned_count}, error) &&
         check_stops(served, next, error) && check_pairs(pairs, COUNT_OF(pairs), error);
}

static bool check_slice(const struct checkpoint *checkpoint, struct weight_slice slice,
                        struct error *error) {
  int count = slice.rows.count * slice.columns.count;
  float *values = NEW(float, count);
  bool is_sound = checkpoint_read(checkpoint, slice, DTYPE_F32, values,
                                  slice.columns.count * sizeof(float), error);
  for (int i = 0; is_sound && i < count; i++)
    is_sound = isfinite(values[i]) ||
               error_input(error, "its weights are not finite; has the training diverged?");
  free(values);
  return is_sound;
}

bool successor_check_finite(const struct model_config *config, const struct checkpoint *checkpoint,
                            struct error *error) {
  for (enum weight_role role = 0; role < WEIGHT_ROLE_COUNT; role++)
    for (int layer = 0; layer < config->layer_count; layer++) {
      if (!weight_count(config, role, layer)) continue;
      struct weight_slice slice = weight_sample(config, checkpoint, role, layer, 0);
      if (!check_slice(checkpoint, slice, error)) return false;
    }
  return true;
}
