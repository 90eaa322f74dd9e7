#include "worker/model/shard.h"

#include "worker/base/numbers.h"

// Experts are dealt whole where a rank's slice of each would have fewer channels than this, and
// there are enough of them to share the load about evenly.
enum { LEAST_EXPERT_SLICE = 256, LEAST_WHOLE_EXPERTS = 4 };

bool shard_check(const struct model_config *config, int rank_count, struct error *error) {
  if (rank_count >= 1 && rank_count <= config->head_count) return true;
  return error_input(error, "cannot split %d attention heads over %d ranks; use --tp 1 to %d",
                     config->head_count, rank_count, config->head_count);
}

// Part `index` of `total` items. What does not divide goes to the first parts, one each.
static struct range split(int total, int index, int part_count) {
  int each = total / part_count, spare = total % part_count;
  return (struct range){index * each + MIN(index, spare), each + (index < spare)};
}

// As many of `count` items from `first` on as lie below `total`.
static struct range clip(int first, int count, int total) {
  return (struct range){first, MAX(MIN(count, total - first), 0)};
}

static struct range kv_heads_of(const struct model_config *config, struct range heads) {
  int group_size = config->head_count / config->kv_head_count;
  int first = heads.first / group_size;
  return (struct range){first, CEIL_DIV(heads.first + heads.count, group_size) - first};
}

// The first ranks have the spare heads, so channels are dealt from the other end. Quantised ones
// are dealt in whole groups.
static struct range ffn_of(const struct model_config *config, int size, int rank, int rank_count) {
  int unit = MAX(SHARD_ALIGNMENT, config->quantization.format.group_columns);
  int unit_count = CEIL_DIV(size, unit);
  struct range from_end = split(unit_count, rank_count - 1 - rank, rank_count);
  int first_unit = unit_count - from_end.first - from_end.count;
  return clip(first_unit * unit, from_end.count * unit, size);
}

static int width_of(struct range channels) {
  return ROUND_UP(MAX(channels.count, 1), SHARD_ALIGNMENT);
}

static void deal_experts(const struct model_config *config, struct shard *shard) {
  int count = config->mixture.expert_count, size = config->mixture.ffn_size;
  int rank_count = shard->rank_count;
  bool whole = size < LEAST_EXPERT_SLICE * rank_count && count >= LEAST_WHOLE_EXPERTS * rank_count;
  struct range channels = ffn_of(config, size, shard->rank, rank_count);
  shard->experts = whole ? split(count, shard->rank, rank_count) : (struct range){0, count};
  shard->expert_ffn = whole ? (struct range){0, size} : channels;
  shard->expert_width = width_of(shard->expert_ffn);
  if (!config->mixture.has_shared_expert) return;
  shard->shared_ffn = channels;
  shard->shared_width = width_of(channels);
}

struct shard shard_of(const struct model_config *config, int rank, int rank_count) {
  ASSERT(rank >= 0 && rank < rank_count && rank_count <= config->head_count);
  struct shard shard = {.rank = rank, .rank_count = rank_count};
  shard.heads = split(config->head_count, rank, rank_count);
  shard.kv_heads = kv_heads_of(config, shard.heads);
  shard.ffn = ffn_of(config, config->ffn_size, rank, rank_count);
  shard.ffn_width = width_of(shard.ffn);
  if (config->mixture.expert_count) deal_experts(config, &shard);
  shard.vocab_width = ROUND_UP(CEIL_DIV(config->vocab_size, rank_count), SHARD_ALIGNMENT);
  shard.vocab = clip(rank * shard.vocab_width, shard.vocab_width, config->vocab_size);
  return shard;
}
