#include "worker/rank/buffers.h"

_Static_assert((int)MODEL_MAX_EXPERTS <= (int)KERNELS_MAX_EXPERTS &&
                   (int)MODEL_MAX_CHOICES <= (int)KERNELS_MAX_CHOICES,
               "the kernels must route any mixture that opens");

void buffers_allot_pass(struct allotter *allotter, int tokens, int outputs, struct forward *f,
                        struct batch *batch) {
  const struct shard *shard = &f->shard;
  int head_size = f->config.head_size;
  size_t all_outputs = (size_t)shard->rank_count * outputs;
  f->rope_frequencies = allot(allotter, sizeof f->config.rope_frequencies);
  f->hidden = allot_activations(allotter, tokens, f->config.hidden_size);
  f->qkv = allot_activations(allotter, tokens,
                             head_size * (shard->heads.count + 2 * shard->kv_heads.count));
  f->attended = allot_activations(allotter, tokens, head_size * shard->heads.count);
  f->gated = allot_activations(allotter, tokens, MAX(shard->ffn_width, shard->shared_width));
  if (f->config.mixture.expert_count) {
    int choices = f->config.mixture.choice_count;
    f->routes = allot(allotter, (size_t)tokens * choices * sizeof *f->routes);
    f->expert_gated = allot_activations(allotter, tokens, choices * shard->expert_width);
  }
  f->logits = allot(allotter, all_outputs * shard->vocab_width * sizeof *f->logits);
  f->candidates = allot(allotter, all_outputs * sizeof *f->candidates);
  batch->rotations = allot(allotter, (size_t)tokens * head_size / 2 * sizeof(struct rotation));
}

struct readback *buffers_allot(struct allotter *allotter, struct step_limits limits,
                               struct forward *f, struct feeder *feeder) {
  feeder_init(feeder, allotter, limits, f->config.vocab_size);
  buffers_allot_pass(allotter, limits.token_count, limits.output_count, f, &feeder->batch);
  struct readback *readback = allot(allotter, readback_bytes(limits.output_count));
  if (!readback) return NULL;
  f->checksum = &readback->checksum;
  f->expert_read_bytes = &readback->expert_read_bytes;
  feeder->batch.results = readback->results;
  return readback;
}

static int ffn_width_of(const struct shard *shard) {
  return MAX(shard->ffn_width, shard->shared_width);
}

struct kernel_limits buffers_kernel_limits(struct step_limits limits, const struct forward *f,
                                           const struct model_config *draft_config) {
  struct kernel_limits most = {.token_count = limits.token_count,
                               .decode_count = limits.slot_count,
                               .output_count = limits.output_count,
                               .hidden_size = f->config.hidden_size,
                               .ffn_width = ffn_width_of(&f->shard),
                               .expert_count = f->config.mixture.expert_count,
                               .choice_count = f->config.mixture.choice_count};
  if (!draft_config) return most;
  struct shard shard = shard_of(draft_config, f->shard.rank, f->shard.rank_count);
  most.ffn_width = MAX(most.ffn_width, ffn_width_of(&shard));
  most.draft_hidden_size = draft_config->hidden_size;
  most.expert_count = MAX(most.expert_count, draft_config->mixture.expert_count);
  most.choice_count = MAX(most.choice_count, draft_config->mixture.choice_count);
  return most;
}
