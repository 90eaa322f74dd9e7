#include "worker/rank/forward.h"

#include "worker/rank/feature_tap.h"

static void project(const struct forward *f, const struct linear *linear, const void *in,
                    int token_count, enum projection_finish finish, void *out,
                    const struct linear *next) {
  struct projection op = {.in = in,
                          .token_count = token_count,
                          .norm = linear->norm,
                          .norm_epsilon = f->config.norm_epsilon,
                          .weight = linear->weight,
                          .bias = linear->bias,
                          .finish = finish,
                          .out = out,
                          .next = next ? &next->weight : NULL};
  f->device->kernels->project(f->device, &op);
}

static void route(const struct forward *f, const struct batch *batch,
                  const struct expert_weights *experts) {
  const struct mixture *mixture = &f->config.mixture;
  struct routing op = {.in = f->hidden,
                       .norm = experts->norm,
                       .norm_epsilon = f->config.norm_epsilon,
                       .router = experts->router,
                       .choice_count = mixture->choice_count,
                       .renormalises = mixture->renormalises,
                       .uses_sigmoid = mixture->uses_sigmoid,
                       .routes = f->routes,
                       .checksum = f->checksum,
                       .first_expert = experts->down.first_expert,
                       .expert_count = experts->down.expert_count,
                       .expert_bytes = experts->gate_up.stride_bytes + experts->down.stride_bytes,
                       .read_bytes = f->expert_read_bytes};
  f->device->kernels->route(f->device, batch, &op);
}

// Through the experts' gate_up with PROJECT_GATE, and else through their down.
static void project_experts(const struct forward *f, const struct expert_weights *experts,
                            const void *in, int token_count, enum projection_finish finish,
                            void *out) {
  bool gates = finish == PROJECT_GATE;
  struct grouped_projection op = {.in = in,
                                  .token_count = token_count,
                                  .norm = gates ? experts->norm : NULL,
                                  .norm_epsilon = f->config.norm_epsilon,
                                  .weights = gates ? experts->gate_up : experts->down,
                                  .routes = f->routes,
                                  .choice_count = f->config.mixture.choice_count,
                                  .weighs = f->config.mixture.uses_sigmoid ? gates : !gates,
                                  .finish = finish,
                                  .out = out};
  f->device->kernels->project_grouped(f->device, &op);
}

// A factor of 0 is none.
static void scale(const struct forward *f, void *values, enum dtype dtype, size_t count,
                  float factor) {
  if (factor != 0) f->device->kernels->scale(f->device, values, dtype, count, factor);
}

static int group_size_of(const struct forward *f) {
  return f->config.head_count / f->config.kv_head_count;
}

void forward_queue_embedding(const struct forward *f, const struct batch *batch,
                             struct matrix table, void *out) {
  struct embedding op = {.table = table,
                         .rope_frequencies = f->rope_frequencies,
                         .rope_scale = f->config.rope_scale,
                         .head_size = f->config.head_size,
                         .out = out,
                         .head_count = f->shard.heads.count,
                         .kv_head_count = f->shard.kv_heads.count,
                         .group_size = group_size_of(f),
                         .has_fp8_cache = f->weights.layers[0].kv_scales != NULL};
  f->device->kernels->embed(f->device, batch, &op);
}

static void attend(const struct forward *f, const struct batch *batch, int layer, void *out) {
  const struct model_config *config = &f->config;
  int group_size = group_size_of(f);
  bool rotates = !config->lacks_rope[layer];
  struct attention op = {.qkv = f->qkv,
                         .layer = layer,
                         .head_count = f->shard.heads.count,
                         .kv_head_count = f->shard.kv_heads.count,
                         .head_size = config->head_size,
                         .group_size = group_size,
                         .group_offset = f->shard.heads.first % group_size,
                         .window = config->windows[layer],
                         .unrotated_size = rotates ? config->unrotated_size : config->head_size,
                         .query_norm = f->weights.layers[layer].query_norm,
                         .key_norm = f->weights.layers[layer].key_norm,
                         .norm_epsilon = config->norm_epsilon,
                         .kv_scales = f->weights.layers[layer].kv_scales,
                         .out = out,
                         .chunk = config->chunks[layer],
                         .rotates_neighbours = config->rotates_neighbours,
                         .norms_rotated = rotates && config->norms_rotated,
                         .query_growth = config->query_growth,
                         .query_growth_step = rotates ? 0 : config->query_growth_step,
                         .hides_first_position = config->draft_head.kind == DRAFT_HEAD_EAGLE,
                         .in_blocks = config->draft_head.kind == DRAFT_HEAD_BLOCK,
                         .has_causal_window = config->draft_head.has_causal_window};
  f->device->kernels->attend(f->device, batch, &op);
}

void forward_queue(const struct forward *f, const struct forward_step *step) {
  struct device *device = f->device;
  struct collective *collective = f->collective;
  const struct batch *batch = &step->batch;
  int tokens = batch->token_count;
  size_t values = (size_t)tokens * f->config.hidden_size;
  // A rank that is alone has the whole sum, and adds it to the residual as it projects.
  bool alone = collective->ranks.rank_count == 1;
  enum projection_finish as_partial = alone ? PROJECT_ADD : PROJECT_STORE;
  void *partial_sums = alone ? f->hidden : collective->partial_sums;

  forward_queue_embedding(f, batch, f->weights.embedding, f->hidden);
  scale(f, f->hidden, device->activation_dtype, values, f->config.embedding_scale);
  if (step->join) device->kernels->join_features(device, step->join, tokens);
  for (int i = 0; i < step->layer_count; i++) {
    const struct layer_weights *layer = &f->weights.layers[i];
    if (f->feature_tap) feature_tap_queue(f->feature_tap, batch, f->hidden, i);
    project(f, &layer->qkv, step->join ? step->join->out : f->hidden, tokens, PROJECT_STORE, f->qkv,
            NULL);
    attend(f, batch, i, f->attended);
    project(f, &layer->out, f->attended, tokens, as_partial, partial_sums,
            layer->has_experts ? NULL : &layer->gate_up);
    if (!alone) collective_reduce_into(collective, f->hidden, values);

    if (layer->has_experts) {
      route(f, batch, &layer->experts);
      project_experts(f, &layer->experts, f->hidden, tokens, PROJECT_GATE, f->expert_gated);
    }
    if (layer->has_dense) {
      project(f, &layer->gate_up, f->hidden, tokens, PROJECT_GATE, f->gated, &layer->down);
      project(f, &layer->down, f->gated, tokens, as_partial, partial_sums,
              i + 1 < step->layer_count ? &layer[1].qkv : &f->weights.head);
    }
    if (layer->has_experts)
      project_experts(f, &layer->experts, f->expert_gated, tokens,
                      layer->has_dense ? PROJECT_ADD : as_partial, partial_sums);
    if (!alone) collective_reduce_into(collective, f->hidden, values);
  }
  device->kernels->checksum(device, f->checksum, f->hidden,
                            values * dtype_bytes(device->activation_dtype));

  if (batch->output_count == 0) return;
  const void *last = step->selects_outputs ? collective->partial_sums : f->hidden;
  if (step->selects_outputs)
    device->kernels->select_outputs(device, batch, collective->partial_sums, f->hidden,
                                    f->config.hidden_size);
  float *logits = forward_own_logits(f, batch);
  project(f, &f->weights.head, last, batch->output_count, PROJECT_LOGITS, logits, NULL);
  scale(f, logits, DTYPE_F32, (size_t)batch->output_count * f->shard.vocab_width,
        f->config.logit_scale);
}

void forward_queue_context(const struct forward *f, const struct batch *batch,
                           const void *features) {
  forward_queue_embedding(f, batch, f->weights.embedding, f->hidden); // For its rotations.
  for (int i = 0; i < f->config.layer_count; i++) {
    struct linear qkv = f->weights.layers[i].qkv;
    qkv.norm = f->weights.draft_head.feature_norm;
    project(f, &qkv, features, batch->token_count, PROJECT_STORE, f->qkv, NULL);
    attend(f, batch, i, NULL);
  }
}
