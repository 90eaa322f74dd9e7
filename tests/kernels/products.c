#include "tests/kernels/products.h"

void products_check(struct twins *twins, int tokens, struct matrix weight, struct buffer values,
                    enum projection_finish finish, bool has_norm, bool has_bias) {
  int rows = weight.rows, columns = weight.columns;
  size_t out_count = (size_t)tokens * rows / (finish == PROJECT_GATE ? 2 : 1);
  // With a norm the input's scale must not matter.
  struct buffer in = twins_random(twins, ACTIVATIONS, (size_t)tokens * columns, has_norm ? 9 : 1);
  struct buffer norm = twins_random(twins, ACTIVATIONS, (size_t)columns, 1.5F);
  struct buffer bias = twins_random(twins, ACTIVATIONS, (size_t)rows, 1);
  struct buffer out = finish == PROJECT_ADD      ? twins_random(twins, ACTIVATIONS, out_count, 1)
                      : finish == PROJECT_LOGITS ? twins_poisoned(twins, FLOATS, out_count)
                                                 : twins_poisoned(twins, ACTIVATIONS, out_count);
  for (int side = 0; side < SIDES; side++) {
    weight.values = values.on[side];
    struct projection op = {.in = in.on[side],
                            .token_count = tokens,
                            .norm = has_norm ? norm.on[side] : NULL,
                            .norm_epsilon = 3,
                            .weight = weight,
                            .bias = has_bias ? bias.on[side] : NULL,
                            .finish = finish,
                            .out = out.on[side]};
    twins_write_late(twins, in, side);
    twins->devices[side]->kernels->project(twins->devices[side], &op);
  }
  twins_expect_close(twins, out, 1, finish == PROJECT_GATE ? 8 : 3, false);
}
