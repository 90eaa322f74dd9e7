// The ranks' shards cover a model exactly once, and evenly.
#include "worker/model/shard.h"

#include "tests/model/folder.h"
#include "worker/base/numbers.h"

static struct model_config shape(int heads, int kv_heads, int ffn_size, int vocab_size) {
  return (struct model_config){.head_count = heads,
                               .kv_head_count = kv_heads,
                               .ffn_size = ffn_size,
                               .vocab_size = vocab_size};
}

static int end_of(struct range range) {
  return range.first + range.count;
}

static void check_one(const struct model_config *config, struct shard shard) {
  int group_size = config->head_count / config->kv_head_count;
  int fewest_heads = config->head_count / shard.rank_count;
  assert_in_range(shard.heads.count, fewest_heads, fewest_heads + 1);
  assert_int_equal(shard.kv_heads.first, shard.heads.first / group_size);
  assert_int_equal(end_of(shard.kv_heads) - 1, (end_of(shard.heads) - 1) / group_size);
  assert_int_equal(shard.ffn.first % SHARD_ALIGNMENT, 0);
  assert_int_equal(shard.ffn_width % SHARD_ALIGNMENT, 0);
  assert_in_range(shard.ffn_width, MAX(shard.ffn.count, 1), shard.ffn.count + SHARD_ALIGNMENT);
  assert_true(shard.ffn.count <= config->ffn_size / shard.rank_count + SHARD_ALIGNMENT);
  assert_int_equal(shard.vocab_width % SHARD_ALIGNMENT, 0);
  assert_int_equal(shard.vocab.first, shard.rank * shard.vocab_width);
  assert_in_range(shard.vocab.count, 0, shard.vocab_width);
}

static void check_group(const struct model_config *config, int rank_count) {
  int heads = 0, channels = 0, tokens = 0;
  for (int rank = 0; rank < rank_count; rank++) {
    struct shard shard = shard_of(config, rank, rank_count);
    check_one(config, shard);
    assert_int_equal(shard.heads.first, heads);
    assert_int_equal(shard.ffn.first, channels);
    assert_true(shard.vocab.count == 0 || shard.vocab.first == tokens);
    heads += shard.heads.count;
    channels += shard.ffn.count;
    tokens += shard.vocab.count;
  }
  assert_int_equal(heads, config->head_count);
  assert_int_equal(channels, config->ffn_size);
  assert_int_equal(tokens, config->vocab_size);
}

static void every_group_size_covers_the_model(void **state) {
  (void)state;
  const struct model_config configs[] = {
      shape(8, 4, 172, 512), shape(28, 4, 18944, 32001), shape(9, 3, 1536, 49152),
      shape(32, 32, 5, 3),   shape(6, 1, 40, 17),        shape(128, 8, 53248, 128256),
  };
  for (size_t i = 0; i < COUNT_OF(configs); i++) {
    struct error error;
    for (int rank_count = 1; rank_count <= configs[i].head_count; rank_count++) {
      assert_true(shard_check(&configs[i], rank_count, &error));
      check_group(&configs[i], rank_count);
    }
    assert_false(shard_check(&configs[i], configs[i].head_count + 1, &error));
    assert_refusal(&error, "--tp");
  }
}

static void spare_heads_and_spare_channels_go_to_different_ranks(void **state) {
  (void)state;
  struct model_config config = shape(7, 7, 10 * SHARD_ALIGNMENT, 100);
  struct shard first = shard_of(&config, 0, 3), last = shard_of(&config, 2, 3);
  assert_true(first.heads.count == 3 && first.ffn.count == 3 * SHARD_ALIGNMENT);
  assert_true(last.heads.count == 2 && last.ffn.count == 4 * SHARD_ALIGNMENT);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_group_size_covers_the_model),
      cmocka_unit_test(spare_heads_and_spare_channels_go_to_different_ranks),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
