#include "worker/model/fingerprint.h"

#include <string.h>

#include "worker/base/memory.h"
#include "worker/base/numbers.h"
#include "worker/model/weight.h"

static uint64_t hash_floats(uint64_t hash, const float *values, int count) {
  for (int i = 0; i < count; i++) {
    uint32_t bits;
    memcpy(&bits, &values[i], sizeof bits);
    hash = hash_step(hash, bits);
  }
  return hash;
}

static uint64_t hash_integers(uint64_t hash, const int *values, size_t count) {
  for (size_t i = 0; i < count; i++) hash = hash_step(hash, (uint64_t)values[i]);
  return hash;
}

static uint64_t hash_draft_head(uint64_t hash, const struct draft_head *head) {
  int traits[] = {head->kind,
                  head->norms_each_feature,
                  head->norms_residual,
                  head->norms_output,
                  head->block_size,
                  head->mask_id,
                  head->first_draft_row,
                  head->has_causal_window,
                  head->markov_rank};
  hash = hash_integers(hash, traits, COUNT_OF(traits));
  return hash_integers(hash, head->feature_layers, (size_t)head->feature_count);
}

uint64_t fingerprint_config(const struct model_config *config) {
  const struct mixture *m = &config->mixture;
  const struct model_config *c = config;
  int sizes[] = {c->layer_count,    c->hidden_size,    c->ffn_size,  c->vocab_size,
                 c->head_count,     c->kv_head_count,  c->head_size, c->max_context,
                 c->qkv_bias,       c->out_bias,       c->ffn_bias,  c->qk_norm,
                 c->unrotated_size, c->tied_embeddings};
  int mixture[] = {m->expert_count,      m->choice_count, m->ffn_size,
                   m->has_shared_expert, m->renormalises, m->uses_sigmoid};
  int attention[] = {c->rotates_neighbours, c->norms_rotated, c->query_growth_step};
  uint64_t hash = hash_integers(0, sizes, COUNT_OF(sizes));
  hash = hash_integers(hash, mixture, COUNT_OF(mixture));
  hash = hash_integers(hash, attention, COUNT_OF(attention));
  if (c->draft_head.kind) hash = hash_draft_head(hash, &c->draft_head);
  for (int i = 0; i < c->layer_count; i++) {
    int layer[] = {c->windows[i], c->chunks[i], c->lacks_rope[i], m->in_layer[i]};
    hash = hash_integers(hash, layer, COUNT_OF(layer));
  }
  float numbers[] = {c->norm_epsilon, c->rope_scale, c->embedding_scale, c->logit_scale,
                     c->query_growth};
  hash = hash_floats(hash, numbers, COUNT_OF(numbers));
  return hash_floats(hash, c->rope_frequencies, c->head_size / 2);
}

static bool add_weight(const struct checkpoint *checkpoint, struct weight_slice slice,
                       uint64_t *hash, struct error *error) {
  int count = slice.rows.count * slice.columns.count;
  float *values = NEW(float, count);
  bool read = checkpoint_read(checkpoint, slice, DTYPE_F32, values,
                              slice.columns.count * sizeof(float), error);
  *hash = hash_floats(*hash, values, count);
  free(values);
  return read;
}

bool fingerprint_weights(const struct model_config *config, const struct checkpoint *checkpoint,
                         uint64_t *fingerprint, struct error *error) {
  *fingerprint = checkpoint_dtype(checkpoint);
  for (enum weight_role role = 0; role < WEIGHT_ROLE_COUNT; role++)
    for (int layer = 0; layer < config->layer_count; layer++) {
      if (!weight_count(config, role, layer)) continue;
      int row = weight_shape(config, role).rows / 2;
      struct weight_slice slice = weight_sample(config, checkpoint, role, layer, row);
      if (!add_weight(checkpoint, slice, fingerprint, error)) return false;
    }
  return true;
}
