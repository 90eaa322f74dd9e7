// Projections, fused and through cuBLASLt, with their norm and gate kernels.
#include <math.h>

#include "kernels/cuda/cuda.h"
#include "tests/kernels/twins.h"

static const int TOKEN_COUNTS[] = {1, 2, 7, 8, 9, 16, 17, 130};
static const struct kernel_limits LIMITS = {130, 130, 130, 4104, 2400, 1, 1, 64};

static void check(struct twins *twins, int tokens, int rows, int columns,
                  enum projection_finish finish, bool has_norm, bool has_bias) {
  size_t out_count = (size_t)tokens * rows / (finish == PROJECT_GATE ? 2 : 1);
  // With a norm the input's scale must not matter.
  struct buffer in = twins_random(twins, ACTIVATIONS, (size_t)tokens * columns, has_norm ? 9 : 1);
  struct buffer weight =
      twins_random(twins, WEIGHTS, (size_t)rows * columns, 3 / sqrtf((float)columns));
  struct buffer norm = twins_random(twins, ACTIVATIONS, (size_t)columns, 1.5F);
  struct buffer bias = twins_random(twins, ACTIVATIONS, (size_t)rows, 1);
  struct buffer out = finish == PROJECT_ADD      ? twins_random(twins, ACTIVATIONS, out_count, 1)
                      : finish == PROJECT_LOGITS ? twins_poisoned(twins, FLOATS, out_count)
                                                 : twins_poisoned(twins, ACTIVATIONS, out_count);
  for (int side = 0; side < SIDES; side++) {
    struct projection op = {.in = in.on[side],
                            .token_count = tokens,
                            .norm = has_norm ? norm.on[side] : NULL,
                            .norm_epsilon = 3,
                            .weight = {weight.on[side], rows, columns},
                            .bias = has_bias ? bias.on[side] : NULL,
                            .finish = finish,
                            .out = out.on[side]};
    twins->devices[side]->kernels->project(twins->devices[side], &op);
  }
  twins_expect_close(twins, out, 1, finish == PROJECT_GATE ? 8 : 3, false);
}

static void every_finish_on_ragged_shapes(void **state) {
  static const int SHAPES[][2] = {{16, 8}, {48, 176}, {272, 1032}, {80, 4104}, {4784, 200}};
  struct twins *twins = twins_open(state, LIMITS);
  for (size_t t = 0; t < COUNT_OF(TOKEN_COUNTS); t++)
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++) {
      int tokens = TOKEN_COUNTS[t], rows = SHAPES[s][0], columns = SHAPES[s][1];
      bool has_bias = (t + s) % 2;
      check(twins, tokens, rows, columns, PROJECT_STORE, s % 2, has_bias);
      check(twins, tokens, rows, columns, PROJECT_ADD, false, !has_bias);
      check(twins, tokens, rows, columns, PROJECT_GATE, true, has_bias);
      check(twins, tokens, rows, columns, PROJECT_LOGITS, true, false);
    }
}

static void rows_and_columns_that_fill_no_tile(void **state) {
  static const int SHAPES[][2] = {{2, 64}, {18, 72}, {33, 64}, {40, 100}, {4750, 64}};
  struct twins *twins = twins_open(state, LIMITS);
  for (size_t t = 0; t < COUNT_OF(TOKEN_COUNTS); t++)
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++)
      check(twins, TOKEN_COUNTS[t], SHAPES[s][0], SHAPES[s][1], PROJECT_ADD, false, true);
}

static void a_card_with_less_shared_memory(void **state) {
  struct twins *twins = twins_open(state, LIMITS);
  cuda_of(twins->devices[GPU])->max_shared_bytes = (size_t)99 * 1024;
  for (int tokens = 1; tokens <= FUSED_MAX_TOKENS; tokens++)
    check(twins, tokens, 48, 2056, PROJECT_STORE, true, true);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_finish_on_ragged_shapes),
                                     cmocka_unit_test(rows_and_columns_that_fill_no_tile),
                                     cmocka_unit_test(a_card_with_less_shared_memory)};
  return twins_run(tests, COUNT_OF(tests));
}
