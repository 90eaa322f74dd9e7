// `embed` and `attend`, over a scattered cache in which all that is not in use is NaN.
#include <math.h>

#include "kernels/attention_layout.h"
#include "kernels/cuda/cuda.h"
#include "tests/kernels/twins.h"
#include "worker/base/array.h"

enum { LAYERS = 2, HIDDEN = 72, VOCAB = 50, PADDING = -1, PAGE_STRIDE = 7919 };

// A sequence's new tokens. The decodes come first.
struct row {
  int position, token_count;
};

// The input of a step, on the host.
struct scene {
  struct attention op;
  struct batch batch;
  int page_count;
  struct ARRAY_OF(struct batch_token) tokens;
  struct ARRAY_OF(struct batch_chunk) chunks;
  struct ARRAY_OF(struct page_update) updates;
  struct token_ids sampled_ids;
};

static int pages_of(struct row row) {
  return row.position == PADDING ? 0 : CEIL_DIV(row.position + row.token_count, PAGE_TOKENS);
}

// Rows up to `width` long are decodes, and are padded.
static struct scene lay_out(struct attention op, int width, const struct row *rows, int row_count) {
  struct scene scene = {.op = op, .batch.decode_width = width, .page_count = 3};
  struct batch *batch = &scene.batch;
  for (int slot = 0; slot < row_count; slot++) {
    scene.page_count += pages_of(rows[slot]);
    batch->pages_per_slot = MAX(batch->pages_per_slot, pages_of(rows[slot]));
  }
  for (int slot = 0; slot < row_count; slot++) {
    struct row row = rows[slot];
    for (int i = 0; i < pages_of(row); i++) {
      int page = (int)((scene.updates.count + 1) * PAGE_STRIDE % (size_t)scene.page_count);
      array_push(&scene.updates, (struct page_update){slot * batch->pages_per_slot + i, page});
    }
    int length = MAX(row.token_count, width);
    if (length > width)
      array_push(&scene.chunks, (struct batch_chunk){batch->token_count, row.token_count});
    for (int i = 0; i < length; i++) {
      int id = row.token_count == 1 && slot % 2 ? NO_TOKEN : (slot + i) % VOCAB;
      array_push(&scene.tokens, row.position == PADDING || i >= row.token_count
                                    ? (struct batch_token){.slot = NO_SLOT}
                                    : (struct batch_token){id, slot, row.position + i});
    }
    array_push(&scene.sampled_ids, slot * 3 % VOCAB);
    batch->token_count += length;
    batch->decode_count += length == width;
    batch->longest_chunk = MAX(batch->longest_chunk, row.token_count);
  }
  batch->chunk_count = (int)scene.chunks.count;
  return scene;
}

// Some keys are beyond 448 times their scale.
static const float KV_SCALES[] = {0.0043F, 0.37F};

static struct buffer narrow_cache(struct twins *twins, const float *values, size_t count,
                                  size_t half_values) {
  uint8_t *cells = NEW(uint8_t, count);
  for (size_t at = 0; at < count; at += half_values)
    fp8_narrow(cells + at, values + at, half_values, KV_SCALES[at / half_values % 2]);
  struct buffer cache = twins_bytes(twins, cells, count);
  free(cells);
  return cache;
}

static struct buffer make_cache(struct twins *twins, const struct scene *scene,
                                const struct row *rows, bool in_fp8) {
  const struct attention *op = &scene->op;
  size_t layer_values = kv_page_offset(op, scene->page_count, 0), size = (size_t)op->head_size;
  float *values = NEW(float, LAYERS *layer_values);
  for (size_t i = 0; i < LAYERS * layer_values; i++) values[i] = NAN;
  for (size_t u = 0; u < scene->updates.count; u++) {
    struct page_update update = scene->updates.items[u];
    int pages = scene->batch.pages_per_slot;
    int old_tokens = rows[update.index / pages].position - update.index % pages * PAGE_TOKENS;
    size_t old_values = (size_t)MIN(MAX(old_tokens, 0), PAGE_TOKENS) * size;
    for (int layer = 0; layer < LAYERS; layer++)
      for (int half = 0; half < 2 * op->kv_head_count; half++) {
        float *cells = values + layer * layer_values + kv_page_offset(op, update.page, 0) +
                       (size_t)half * PAGE_TOKENS * size;
        for (size_t i = 0; i < old_values; i++) cells[i] = 2 * twins_draw(twins);
      }
  }
  struct buffer cache = in_fp8
                            ? narrow_cache(twins, values, LAYERS * layer_values, PAGE_TOKENS * size)
                            : twins_values(twins, ACTIVATIONS, values, LAYERS * layer_values);
  free(values);
  return cache;
}

#define UPLOAD(array) twins_bytes(twins, (array).items, (array).count * sizeof *(array).items)

// Uploads the scene, runs `embed` on both sides, and leaves their batches ready for `attend`.
static void check_embed(struct twins *twins, struct scene *scene, struct buffer cache,
                        struct batch batches[SIDES]) {
  size_t tokens = scene->tokens.count, half = (size_t)scene->op.head_size / 2;
  array_reserve(&scene->chunks, 1);
  struct buffer token_list = UPLOAD(scene->tokens), chunks = UPLOAD(scene->chunks);
  struct buffer updates = UPLOAD(scene->updates), sampled_ids = UPLOAD(scene->sampled_ids);
  struct buffer page_tables =
      twins_poisoned(twins, FLOATS, scene->sampled_ids.count * scene->batch.pages_per_slot);
  struct buffer table = twins_random(twins, WEIGHTS, (size_t)VOCAB * HIDDEN, 1);
  struct buffer frequencies = twins_random(twins, FLOATS, half, 1);
  struct buffer rotations = twins_poisoned(twins, FLOATS, tokens * half * 2);
  struct buffer hidden = twins_poisoned(twins, ACTIVATIONS, tokens * HIDDEN);
  struct buffer headers =
      twins_bytes(twins, &(struct batch_header){0}, sizeof(struct batch_header));
  for (int side = 0; side < SIDES; side++) {
    struct device *device = twins->devices[side];
    size_t cell_bytes = cache.content == BYTES ? 1 : dtype_bytes(device->activation_dtype);
    struct batch_header header = {cache.on[side], (int64_t)(cache.count / LAYERS * cell_bytes),
                                  updates.on[side], (int32_t)scene->updates.count};
    device->upload(device, headers.on[side], &header, sizeof header);
    struct batch *batch = &batches[side];
    *batch = scene->batch;
    batch->header = headers.on[side];
    batch->tokens = token_list.on[side];
    batch->chunks = chunks.on[side];
    batch->rotations = rotations.on[side];
    batch->page_tables = page_tables.on[side];
    batch->sampled_ids = sampled_ids.on[side];
    struct embedding op = {{.values = table.on[side], .rows = VOCAB, .columns = HIDDEN},
                           frequencies.on[side],
                           1.1F,
                           scene->op.head_size,
                           hidden.on[side],
                           scene->op.head_count,
                           scene->op.kv_head_count,
                           scene->op.group_size,
                           cache.content == BYTES};
    device->kernels->embed(device, batch, &op);
  }
  twins_expect_close(twins, hidden, tokens, 0, false);
  twins_expect_close(twins, rotations, tokens, 0.01, false);
  page_tables.content = BYTES;
  page_tables.count *= sizeof(int32_t);
  twins_expect_same(twins, page_tables);
}

// The small card has one SM, with the shared memory of an A10, an L40S or a GeForce.
enum variant { PLAIN, WITH_NORMS, ON_A_SMALL_CARD, IN_FP8, ONLY_STORED };

static void check_rows(void **state, struct attention op, enum variant variant, int width,
                       const struct row *rows, int row_count) {
  struct scene scene = lay_out(op, width, rows, row_count);
  int tokens = scene.batch.token_count;
  struct twins *twins =
      twins_open(state, (struct kernel_limits){tokens, row_count, 1, HIDDEN, .ffn_width = 16});
  if (variant == ON_A_SMALL_CARD) {
    cuda_of(twins->devices[GPU])->sm_count = 1;
    cuda_of(twins->devices[GPU])->block_shared_bytes = (size_t)99 * 1024;
  }
  struct buffer cache = make_cache(twins, &scene, rows, variant == IN_FP8);
  struct batch batches[SIDES];
  check_embed(twins, &scene, cache, batches);

  struct buffer query_norm = twins_random(twins, ACTIVATIONS, (size_t)op.head_size, 2);
  struct buffer key_norm = twins_random(twins, ACTIVATIONS, (size_t)op.head_size, 2);
  struct buffer kv_scales = twins_bytes(twins, KV_SCALES, sizeof KV_SCALES);
  op.norm_epsilon = 0.25F;
  for (op.layer = 0; op.layer < LAYERS; op.layer++) {
    struct buffer qkv = twins_random(twins, ACTIVATIONS, qkv_offset(&op, tokens, 0), 2);
    struct buffer out = twins_poisoned(twins, ACTIVATIONS, attended_offset(&op, tokens, 0));
    for (int side = 0; side < SIDES; side++) {
      op.qkv = qkv.on[side];
      op.out = variant == ONLY_STORED ? NULL : out.on[side];
      op.query_norm = variant == WITH_NORMS ? query_norm.on[side] : NULL;
      op.key_norm = variant == WITH_NORMS ? key_norm.on[side] : NULL;
      op.kv_scales = variant == IN_FP8 ? kv_scales.on[side] : NULL;
      twins_write_late(twins, qkv, side);
      twins->devices[side]->kernels->attend(twins->devices[side], &batches[side], &op);
    }
    twins_expect_close(twins, out, (size_t)tokens, 8, variant == ONLY_STORED);
  }
  if (variant == IN_FP8)
    twins_expect_same(twins, cache);
  else
    twins_expect_close(twins, cache, cache.count / (size_t)op.head_size, 1, true);
  array_free(&scene.tokens);
  array_free(&scene.chunks);
  array_free(&scene.updates);
  array_free(&scene.sampled_ids);
}

static void check(void **state, struct attention op, enum variant variant, const struct row *rows,
                  int row_count) {
  check_rows(state, op, variant, 1, rows, row_count);
}

#define HEADS(count, kv_count, size, group, offset, span)                                          \
  ((struct attention){.head_count = (count),                                                       \
                      .kv_head_count = (kv_count),                                                 \
                      .head_size = (size),                                                         \
                      .group_size = (group),                                                       \
                      .group_offset = (offset),                                                    \
                      .window = (span)})

static const struct row MIXED[] = {{0, 1},   {15, 1}, {16, 1}, {PADDING, 1}, {130, 1},
                                   {699, 1}, {0, 2},  {5, 70}, {100, 129},   {64, 64}};

static void uneven_groups(void **state) {
  // Groups of 1, 4, 4 and 2.
  check(state, HEADS(11, 4, 128, 4, 3, 0), PLAIN, MIXED, COUNT_OF(MIXED));
  check(state, HEADS(11, 4, 64, 4, 3, 0), WITH_NORMS, MIXED, COUNT_OF(MIXED));
}

static void groups_of_one_and_of_sixteen(void **state) {
  check(state, HEADS(3, 3, 64, 1, 0, 0), PLAIN, MIXED, COUNT_OF(MIXED));
  check(state, HEADS(16, 1, 128, 32, 9, 0), WITH_NORMS, MIXED, COUNT_OF(MIXED));
}

static void many_kv_heads(void **state) {
  check(state, HEADS(16, 8, 128, 2, 0, 0), PLAIN, MIXED, COUNT_OF(MIXED));
}

static void sliding_windows(void **state) {
  check(state, HEADS(4, 2, 128, 2, 0, 37), PLAIN, MIXED, COUNT_OF(MIXED));
  check(state, HEADS(2, 1, 64, 7, 2, 1), PLAIN, MIXED, COUNT_OF(MIXED));
}

static void shapes_that_are_not_tuned(void **state) {
  check(state, HEADS(3, 2, 10, 2, 1, 0), PLAIN, MIXED, COUNT_OF(MIXED));
  check(state, HEADS(2, 2, 100, 1, 0, 37), WITH_NORMS, MIXED, COUNT_OF(MIXED));
  check(state, HEADS(1, 1, 256, 1, 0, 0), PLAIN, MIXED, COUNT_OF(MIXED));
  check(state, HEADS(17, 1, 64, 17, 0, 0), PLAIN, MIXED, COUNT_OF(MIXED));
}

static void channels_that_do_not_turn(void **state) {
  static const int SIZES[][2] = {{128, 32}, {128, 128}, {64, 16}, {96, 24}, {10, 6}, {10, 10}};
  for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
    struct attention op = HEADS(4, 2, SIZES[i][0], 2, 0, 0);
    op.unrotated_size = SIZES[i][1];
    check(state, op, i % 2 ? PLAIN : WITH_NORMS, MIXED, COUNT_OF(MIXED));
  }
}

static void one_long_sequence(void **state) {
  check(state, HEADS(8, 1, 128, 8, 0, 0), PLAIN, &(struct row){9001, 1}, 1);
  check(state, HEADS(2, 1, 128, 2, 0, 0), PLAIN, &(struct row){1500, 333}, 1);
}

static void many_sequences(void **state) {
  struct row rows[300];
  for (int i = 0; i < (int)COUNT_OF(rows); i++)
    rows[i] = (struct row){i == 290 ? 3000 : i % 50 == 49 ? PADDING : i * 13 % 40, 1};
  check(state, HEADS(2, 1, 64, 2, 0, 0), PLAIN, rows, COUNT_OF(rows));
}

static void long_splits_with_less_shared_memory(void **state) {
  static const struct row ROWS[] = {{4500, 1}, {PADDING, 1}, {47, 1}, {1536, 1}, {2063, 1}};
  check(state, HEADS(8, 1, 128, 8, 0, 0), ON_A_SMALL_CARD, ROWS, COUNT_OF(ROWS));
  check(state, HEADS(4, 4, 64, 1, 0, 0), ON_A_SMALL_CARD, ROWS, COUNT_OF(ROWS));
}

// Nothing turns, so that both sides round the same keys, and must store the same bytes.
static void check_in_fp8(void **state, struct attention op, const struct row *rows, int row_count) {
  op.unrotated_size = op.head_size;
  check(state, op, IN_FP8, rows, row_count);
}

static void an_fp8_cache(void **state) {
  check_in_fp8(state, HEADS(11, 4, 128, 4, 3, 0), MIXED, COUNT_OF(MIXED));
  check_in_fp8(state, HEADS(4, 2, 64, 2, 0, 37), MIXED, COUNT_OF(MIXED));
  check_in_fp8(state, HEADS(3, 2, 10, 2, 1, 0), MIXED, COUNT_OF(MIXED));
}

static void an_fp8_cache_of_32k_is_within_the_same_bound(void **state) {
  static const struct row ROWS[] = {{32767, 1}, {32750, 18}};
  check_in_fp8(state, HEADS(2, 1, 128, 2, 0, 0), ROWS, COUNT_OF(ROWS));
}

// They cross pages, start at their edges and are cut short; one is split; and a chunk follows.
static void check_wide(void **state, struct attention op, enum variant variant, int width) {
  struct row rows[] = {{0, width},      {15, width},   {16, 1},         {PADDING, 1},
                       {30, width - 1}, {1215, width}, {77, width / 2}, {0, 20}};
  // The kernel for chunks that this card runs needs more memory than the small one has.
  bool has_chunk = !op.in_blocks && variant != ON_A_SMALL_CARD;
  check_rows(state, op, variant, width, rows, COUNT_OF(rows) - !has_chunk);
}

static void wide_rows(void **state) {
  check_wide(state, HEADS(8, 2, 128, 4, 0, 0), PLAIN, 8);
  check_wide(state, HEADS(11, 4, 64, 4, 3, 0), WITH_NORMS, MAX_DECODE_WIDTH);
  check_wide(state, HEADS(2, 2, 128, 1, 0, 0), ON_A_SMALL_CARD, MAX_DECODE_WIDTH);
  check_wide(state, HEADS(16, 1, 64, 16, 0, 0), PLAIN, 2);
  check_wide(state, HEADS(7, 1, 128, 7, 0, 3), PLAIN, 5);
  check_wide(state, HEADS(3, 2, 10, 2, 1, 37), PLAIN, 3);
  check_rows(state, HEADS(4, 1, 128, 4, 0, 0), PLAIN, 8, &(struct row){3001, 8}, 1);
  struct attention unturned = HEADS(6, 2, 128, 3, 0, 37);
  unturned.unrotated_size = unturned.head_size;
  check_wide(state, unturned, IN_FP8, 6);
}

static void draft_heads(void **state) {
  for (int size = 24; size <= 64; size += 40) {
    struct attention eagle = HEADS(4, 1, size, 4, 0, 0), block = eagle;
    eagle.hides_first_position = block.in_blocks = true;
    check(state, eagle, PLAIN, MIXED, 8);
    check_wide(state, eagle, PLAIN, 6);
    check_wide(state, block, WITH_NORMS, 8);
    check_wide(state, block, ONLY_STORED, 9);
    block.window = 5;
    check_wide(state, block, PLAIN, 16);
    block.has_causal_window = true;
    check_wide(state, block, PLAIN, 7);
  }
}

static void llama_4(void **state) {
  for (int size = 24; size <= 128; size += 104) {
    struct attention local = HEADS(5, 1, size, 5, 0, 0), global = local;
    local.chunk = 40, local.rotates_neighbours = local.norms_rotated = true;
    global.unrotated_size = size, global.query_growth = 0.3F, global.query_growth_step = 16;
    check(state, local, PLAIN, MIXED, COUNT_OF(MIXED));
    check(state, global, PLAIN, MIXED, COUNT_OF(MIXED));
    check_wide(state, local, PLAIN, 12);
    check_wide(state, global, PLAIN, 4);
  }
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(uneven_groups),
                                     cmocka_unit_test(groups_of_one_and_of_sixteen),
                                     cmocka_unit_test(many_kv_heads),
                                     cmocka_unit_test(sliding_windows),
                                     cmocka_unit_test(shapes_that_are_not_tuned),
                                     cmocka_unit_test(channels_that_do_not_turn),
                                     cmocka_unit_test(one_long_sequence),
                                     cmocka_unit_test(many_sequences),
                                     cmocka_unit_test(wide_rows),
                                     cmocka_unit_test(draft_heads),
                                     cmocka_unit_test(llama_4),
                                     cmocka_unit_test(an_fp8_cache),
                                     cmocka_unit_test(an_fp8_cache_of_32k_is_within_the_same_bound),
                                     cmocka_unit_test(long_splits_with_less_shared_memory)};
  return twins_run(tests, COUNT_OF(tests), argc > 1 ? argv[1] : NULL);
}
