// The formats that come in bands: packing on the GPU, reading back, and both projection kernels.
#include <math.h>
#include <string.h>

#include "kernels/cuda/cuda.h"
#include "tests/kernels/matrices.h"
#include "tests/kernels/products.h"

static const struct kernel_limits LIMITS = {2100, 1, 1, 4104, .ffn_width = 1040};
static const struct format FORMATS[] = {
    {.kind = FORMAT_PACKED},       {FORMAT_FP8, 0, DTYPE_F32},    {FORMAT_FP8, 128, DTYPE_BF16},
    {FORMAT_INT4, 128, DTYPE_F16}, {FORMAT_INT4, 32, DTYPE_BF16}, {FORMAT_INT4, 2, DTYPE_F32},
};

// In the first `format_count` formats, with finishes that take turns.
static void check(struct twins *twins, int tokens, int rows, int columns, size_t format_count) {
  for (size_t f = twins->dtype != DTYPE_BF16; f < format_count; f++) {
    struct matrix weight = {.rows = rows, .columns = columns, .format = FORMATS[f]};
    struct buffer values = matrices_random(twins, weight, 3 / sqrtf((float)columns));
    enum projection_finish finish = (f + tokens + rows / BAND_ROWS) % (PROJECT_LOGITS + 1);
    if (rows % BAND_ROWS || columns % PIECE_VALUES) finish = PROJECT_ADD;
    products_check(twins, tokens, weight, values, finish, finish != PROJECT_ADD,
                   finish != PROJECT_LOGITS && (f + rows) % 3);
  }
}

static void check_small_shapes(struct twins *twins, int tokens) {
  static const int SHAPES[][2] = {{16, 8},     {18, 72},   {48, 176},
                                  {288, 1032}, {32, 1144}, {64, 4104}};
  for (size_t s = 0; s < COUNT_OF(SHAPES); s++)
    check(twins, tokens, SHAPES[s][0], SHAPES[s][1], COUNT_OF(FORMATS));
}

static void few_tokens(void **state) {
  struct twins *twins = twins_open(state, LIMITS);
  for (int tokens = 1; tokens <= FUSED_MAX_TOKENS; tokens += 5) check_small_shapes(twins, tokens);
}

static void several_bands_a_block(void **state) {
  struct twins *twins = twins_open(state, LIMITS);
  cuda_of(twins->devices[GPU])->sm_count = 1;
  for (int bands = 3; bands <= 19; bands += 4)
    check(twins, bands * 5 % FUSED_MAX_TOKENS, bands * BAND_ROWS, bands % 8 == 3 ? 1032 : 1144,
          COUNT_OF(FORMATS));
}

static void many_tokens(void **state) {
  static const int TOKEN_COUNTS[] = {17, 50, 127, 300};
  struct twins *twins = twins_open(state, LIMITS);
  for (size_t i = 0; i < COUNT_OF(TOKEN_COUNTS); i++) check_small_shapes(twins, TOKEN_COUNTS[i]);
}

// Too many tiles to split, of each length, and more tokens than one sweep takes.
static void many_tiles(void **state) {
  static const int TOKEN_COUNTS[] = {29, 64, 122, 187, 256};
  struct twins *twins = twins_open(state, LIMITS);
  cuda_of(twins->devices[GPU])->sm_count = 2;
  for (size_t i = 0; i < COUNT_OF(TOKEN_COUNTS); i++) {
    check(twins, TOKEN_COUNTS[i], 656, i % 2 ? 192 : 384, 5);
    check(twins, TOKEN_COUNTS[i], 656, i % 2 ? 128 : 192, 2);
  }
  check(twins, 2100, 272, 72, 2);
}

// As an A10 or an L40S does it: with no bulk copies, no warpgroups and less shared memory.
static void few_tokens_before_hopper(void **state) {
  struct twins *twins = twins_open(state, LIMITS);
  struct cuda_device *cuda = cuda_of(twins->devices[GPU]);
  cuda->is_hopper_or_later = false;
  cuda->sm_shared_bytes = (size_t)100 * 1024;
  check_small_shapes(twins, 1);
  cuda->sm_count = 1;
  check(twins, 16, 240, 1032, COUNT_OF(FORMATS));
}

static void cublas_on_widened_pieces(void **state) {
  struct twins *twins = twins_open(state, LIMITS);
  check(twins, 3, 33, 64, COUNT_OF(FORMATS));
  check(twins, 20, 40, 100, COUNT_OF(FORMATS));
  cuda_of(twins->devices[GPU])->has_warpgroups = false;
  check_small_shapes(twins, 17);
  check(twins, 18, 2064, 4104, 4);
}

static void expect_every_bit_back(struct twins *twins, struct matrix matrix, uint16_t *values) {
  size_t bytes = sizeof *values * matrix.rows * matrix.columns;
  matrix.values = matrices_pack(twins, matrix, values).on[GPU];
  struct buffer back = twins_bytes(twins, values, bytes);
  CUDA_CHECK(cudaMemsetAsync(back.on[GPU], 0x55, bytes, cuda_lend_stream(twins->devices[GPU])));
  cuda_widen(cuda_of(twins->devices[GPU]), back.on[GPU], &matrix);
  twins_expect_same(twins, back);
  free(values);
}

static void every_pattern_comes_back_in_a_row_of_its_exponent(void **state) {
  struct twins *twins = twins_open(state, LIMITS);
  uint16_t *values = NEW(uint16_t, 1 << 16);
  for (int i = 0; i < 1 << 16; i++) values[i] = (uint16_t)(i >> 1 | i << 15);
  expect_every_bit_back(twins, (struct matrix){NULL, 256, 256, {.kind = FORMAT_PACKED}}, values);
}

// Each band is as full of strays as it may be.
static void every_pattern_comes_back_as_a_stray(void **state) {
  enum { COLUMNS = 64, ROOM = 32, BANDS = (1 << 16) / ROOM, BAND_VALUES = BAND_ROWS * COLUMNS };
  struct twins *twins = twins_open(state, LIMITS);
  uint16_t *values = NEW(uint16_t, BANDS * BAND_VALUES);
  for (int i = 0; i < BANDS * BAND_VALUES; i++)
    values[i] = (uint16_t)(i / BAND_VALUES * ROOM ^ 0x4000);
  for (int i = 0; i < 1 << 16; i++) values[i * (BAND_VALUES / ROOM) + i / ROOM % 32] = (uint16_t)i;
  expect_every_bit_back(
      twins, (struct matrix){NULL, BANDS * BAND_ROWS, COLUMNS, {.kind = FORMAT_PACKED}}, values);
}

static void zero_subnormal_and_outlying_rows_pack_and_pruned_ones_do_not(void **state) {
  enum { ROWS = 21, COLUMNS = 1000 };
  struct twins *twins = twins_open(state, LIMITS);
  uint16_t *values = matrices_usual_bf16(twins, ROWS * COLUMNS, 1),
           *pruned = matrices_usual_bf16(twins, COLUMNS, 1);
  for (int i = 0; i < COLUMNS; i++) values[i] = 0, values[COLUMNS + i] = (uint16_t)(i % 128);
  values[3] = 0x3f80, values[ROWS * COLUMNS - 1] = 0x7f00;
  expect_every_bit_back(twins, (struct matrix){NULL, ROWS, COLUMNS, {.kind = FORMAT_PACKED}},
                        values);

  struct device *gpu = twins->devices[GPU];
  for (int i = 0; i < COLUMNS; i += 2) pruned[i] = 0;
  assert_false(gpu->pack(gpu, NULL, pruned, 1, COLUMNS, gpu->allocate(gpu, 2 * COLUMNS + 4)));
  free(pruned);
}

// Each token picks one column, so its products are the weights themselves, many of them strays.
static void products_have_the_very_strays(void **state) {
  enum { ROWS = 48, COLUMNS = 4104, STRAYS_A_ROW = 9 };
  static const int TOKEN_COUNTS[] = {16, 32, 200};
  struct twins *twins = twins_open(state, LIMITS);
  if (twins->dtype != DTYPE_BF16) skip();
  for (const int *tokens = TOKEN_COUNTS; tokens < TOKEN_COUNTS + COUNT_OF(TOKEN_COUNTS); tokens++) {
    uint16_t *values = matrices_usual_bf16(twins, ROWS * COLUMNS, 1);
    float *picks = NEW(float, *tokens *COLUMNS);
    for (int t = 0; t < *tokens; t++) picks[t * COLUMNS + t * 257 % COLUMNS] = 1;
    for (int i = 0; i < ROWS * STRAYS_A_ROW; i++)
      values[i / STRAYS_A_ROW * COLUMNS + i % *tokens * 257 % COLUMNS] =
          (uint16_t)(i % 2 ? 0x1000 + i : 0xe000 + i);
    struct matrix weight = {NULL, ROWS, COLUMNS, {.kind = FORMAT_PACKED}};
    struct buffer bands = matrices_pack(twins, weight, values);
    struct buffer in = twins_values(twins, ACTIVATIONS, picks, (size_t)*tokens * COLUMNS);
    twins_expect_close(twins, products_as_logits(twins, in, weight, bands), 1, 0, false);
    free(values);
    free(picks);
  }
}

// Inputs that E4M3 holds exactly leave only the error of the tensor cores' short sums.
static void fp8_products_of_exact_inputs(void **state) {
  enum { TOKENS = 70, ROWS = 48, COLUMNS = 4104 };
  struct twins *twins = twins_open(state, LIMITS);
  float *values = NEW(float, TOKENS *COLUMNS);
  for (int i = 0; i < TOKENS * COLUMNS; i++)
    values[i] = ldexpf(i % COLUMNS ? roundf(7 * twins_draw(twins)) : 7, i / COLUMNS % 2 - 3);
  struct buffer in = twins_values(twins, ACTIVATIONS, values, (size_t)TOKENS * COLUMNS);
  for (const struct format *format = FORMATS + 1; format->kind == FORMAT_FP8; format++) {
    struct matrix weight = {NULL, ROWS, COLUMNS, *format};
    struct buffer out =
        products_as_logits(twins, in, weight, matrices_random(twins, weight, 0.05F));
    twins_expect_close(twins, out, TOKENS, 0.02 / twins_precision(twins), false);
  }
  free(values);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_pattern_comes_back_in_a_row_of_its_exponent),
      cmocka_unit_test(every_pattern_comes_back_as_a_stray),
      cmocka_unit_test(zero_subnormal_and_outlying_rows_pack_and_pruned_ones_do_not),
      cmocka_unit_test(products_have_the_very_strays),
      cmocka_unit_test(fp8_products_of_exact_inputs),
      cmocka_unit_test(few_tokens),
      cmocka_unit_test(several_bands_a_block),
      cmocka_unit_test(many_tokens),
      cmocka_unit_test(many_tiles),
      cmocka_unit_test(few_tokens_before_hopper),
      cmocka_unit_test(cublas_on_widened_pieces)};
  return twins_run(tests, COUNT_OF(tests), argc > 1 ? argv[1] : NULL);
}
