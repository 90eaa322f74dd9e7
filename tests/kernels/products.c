#include "tests/kernels/products.h"

#include "kernels/cuda/cuda.h"

static const double E4M3_PRECISION = 0x1p-4;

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
                            .out = out.on[side],
                            .next = &weight};
    twins_write_late(twins, in, side);
    twins->devices[side]->kernels->project(twins->devices[side], &op);
  }
  bool rounds_inputs = weight.format.kind == FORMAT_FP8 && tokens > UNROUNDED_MAX_TOKENS;
  double rounding = rounds_inputs ? E4M3_PRECISION / twins_precision(twins) : 1;
  twins_expect_close(twins, out, 1, (finish == PROJECT_GATE ? 8 : 3) * rounding, false);
}

struct buffer products_as_logits(struct twins *twins, struct buffer in, struct matrix weight,
                                 struct buffer values) {
  int tokens = (int)in.count / weight.columns;
  struct buffer out = twins_poisoned(twins, FLOATS, (size_t)tokens * weight.rows);
  for (int side = 0; side < SIDES; side++) {
    weight.values = values.on[side];
    struct projection op = {in.on[side], tokens, .weight = weight, .finish = PROJECT_LOGITS,
                            .out = out.on[side]};
    twins->devices[side]->kernels->project(twins->devices[side], &op);
  }
  return out;
}
