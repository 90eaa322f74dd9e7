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

uint64_t fingerprint_config(const struct model_config *config) {
  const struct model_config *c = config;
  int sizes[] = {c->layer_count,    c->hidden_size,    c->ffn_size,  c->vocab_size,
                 c->head_count,     c->kv_head_count,  c->head_size, c->max_context,
                 c->qkv_bias,       c->out_bias,       c->ffn_bias,  c->qk_norm,
                 c->unrotated_size, c->tied_embeddings};
  uint64_t hash = 0;
  for (size_t i = 0; i < COUNT_OF(sizes); i++) hash = hash_step(hash, (uint64_t)sizes[i]);
  for (int layer = 0; layer < c->layer_count; layer++)
    hash = hash_step(hash_step(hash, (uint64_t)c->windows[layer]), c->lacks_rope[layer]);
  float numbers[] = {c->norm_epsilon, c->rope_scale, c->embedding_scale, c->logit_scale};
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
  for (enum weight_role role = 0; role < WEIGHT_ROLE_COUNT; role++) {
    struct weight_shape shape = weight_shape(config, role);
    if (shape.dimension_count == 0) continue;
    struct weight_slice slice = {role, 0, {shape.rows / 2, 1}, {0, shape.columns}};
    if (shape.dimension_count == 1) slice.rows = (struct range){0, shape.rows};
    for (; slice.layer < (weight_is_per_layer(role) ? config->layer_count : 1); slice.layer++)
      if (!add_weight(checkpoint, slice, fingerprint, error)) return false;
  }
  return true;
}
