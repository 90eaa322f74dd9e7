// Routing, and both projections through the chosen experts, in each format.
#include <math.h>
#include <string.h>

#include "kernels/cuda/cuda.h"
#include "tests/kernels/matrices.h"

static const struct kernel_limits LIMITS = {700, 1, 1, 1040, 16, 0, 512, .choice_count = 32};
static const struct format FORMATS[] = {{.kind = FORMAT_PACKED},
                                        {.kind = FORMAT_PLAIN},
                                        {FORMAT_FP8, 128, DTYPE_F32},
                                        {FORMAT_INT4, 32, DTYPE_BF16}};

enum { CHOSEN_BY_ALL = 2, UNCHOSEN = 3 };

struct layer {
  int tokens, hidden, width;
  int expert_count, choice_count;
  int first_own, own_count;
  enum { SOFTMAX, RENORMALISED, SIGMOID } kind;
};

// An expert's score is the token's value in that column, so no side's rounding changes a route.
// Many tie.
static struct buffer make_inputs(struct twins *twins, struct layer l) {
  float *values = NEW(float, (size_t)l.tokens *l.hidden);
  for (float *row = values; row < values + (size_t)l.tokens * l.hidden; row += l.hidden) {
    for (int i = 0; i < l.hidden; i++) row[i] = roundf(64 * twins_draw(twins)) / 8;
    row[CHOSEN_BY_ALL] = 9, row[UNCHOSEN] = -9;
  }
  struct buffer in = twins_values(twins, ACTIVATIONS, values, (size_t)l.tokens * l.hidden);
  free(values);
  return in;
}

static struct buffer make_router(struct twins *twins, struct layer l) {
  float *values = NEW(float, (size_t)l.expert_count *l.hidden);
  for (int i = 0; i < l.expert_count; i++) values[i * l.hidden + i] = 1;
  struct buffer router = twins_values(twins, WEIGHTS, values, (size_t)l.expert_count * l.hidden);
  free(values);
  return router;
}

static struct buffer make_norm(struct twins *twins, struct layer l) {
  float *values = NEW(float, l.hidden);
  for (int i = 0; i < l.hidden; i++) values[i] = i < l.expert_count ? 1 : 1.5F * twins_draw(twins);
  struct buffer norm = twins_values(twins, ACTIVATIONS, values, (size_t)l.hidden);
  free(values);
  return norm;
}

static struct buffer make_tokens(struct twins *twins, int count) {
  struct batch_token *tokens = NEW(struct batch_token, count);
  for (int i = 5; i < count; i += 7) tokens[i].slot = NO_SLOT;
  struct buffer buffer = twins_bytes(twins, tokens, count * sizeof *tokens);
  free(tokens);
  return buffer;
}

static struct expert_matrices matrices_of(struct twins *twins, struct layer l, struct matrix one,
                                          struct buffer values, enum side side) {
  one.values = values.on[side];
  uint64_t bytes = matrix_bytes(&one, twins->devices[side]->weight_dtype, one.rows);
  return (struct expert_matrices){one, bytes, l.first_own, l.own_count};
}

static struct buffer make_matrices(struct twins *twins, struct layer l, struct matrix one) {
  one.rows = l.own_count * ROUND_UP(one.rows, matrix_band_rows(&one));
  return matrices_random(twins, one, 3 / sqrtf((float)one.columns));
}

static void expect_same_routes(struct twins *twins, struct buffer routes, struct buffer checksum) {
  struct expert_route *expected = twins_read(twins, routes, CPU),
                      *found = twins_read(twins, routes, GPU);
  uint32_t *sum = twins_read(twins, checksum, GPU);
  for (size_t i = 0; i < routes.count * sizeof(float) / sizeof *found; i++) {
    assert_int_equal(found[i].expert, expected[i].expert);
    assert_true(fabsf(found[i].weight - expected[i].weight) < 1e-4F);
  }
  uint32_t of_routes = 0;
  struct device *cpu = twins->devices[CPU];
  cpu->kernels->checksum(cpu, &of_routes, found, routes.count * sizeof(float));
  assert_int_equal(*sum, of_routes);
  free(expected), free(found), free(sum);
}

static void check_format(struct twins *twins, struct layer l, struct format format) {
  size_t route_count = (size_t)l.tokens * l.choice_count, count = (size_t)l.tokens * l.hidden;
  struct matrix gate_up = {NULL, 2 * l.width, l.hidden, format},
                down = {NULL, l.hidden, l.width, format};
  struct buffer gate_ups = make_matrices(twins, l, gate_up), downs = make_matrices(twins, l, down);
  struct buffer in = make_inputs(twins, l), router = make_router(twins, l);
  struct buffer norm = make_norm(twins, l), tokens = make_tokens(twins, l.tokens);
  struct buffer routes = twins_poisoned(twins, FLOATS, 2 * route_count);
  struct buffer gated = twins_poisoned(twins, ACTIVATIONS, route_count * l.width);
  struct buffer checksum = twins_bytes(twins, &(uint32_t){0}, sizeof(uint32_t));
  struct buffer read_bytes = twins_bytes(twins, &(uint64_t){7}, sizeof(uint64_t));
  bool adds = l.kind != SOFTMAX;
  struct buffer out = twins_random(twins, ACTIVATIONS, count, adds ? 0.1F : NAN);
  for (int side = 0; side < SIDES; side++) {
    struct device *device = twins->devices[side];
    struct routing routing = {.in = in.on[side],
                              .norm = norm.on[side],
                              .norm_epsilon = 3,
                              .router = {router.on[side], l.expert_count, l.hidden, {0}},
                              .choice_count = l.choice_count,
                              .renormalises = l.kind == RENORMALISED,
                              .uses_sigmoid = l.kind == SIGMOID,
                              .routes = routes.on[side],
                              .checksum = checksum.on[side],
                              .first_expert = l.first_own,
                              .expert_count = l.own_count,
                              .expert_bytes = 1000,
                              .read_bytes = read_bytes.on[side]};
    struct grouped_projection first = {.in = routing.in,
                                       .token_count = l.tokens,
                                       .norm = routing.norm,
                                       .norm_epsilon = routing.norm_epsilon,
                                       .weights = matrices_of(twins, l, gate_up, gate_ups, side),
                                       .routes = routing.routes,
                                       .choice_count = l.choice_count,
                                       .weighs = l.kind == SIGMOID,
                                       .finish = PROJECT_GATE,
                                       .out = gated.on[side]},
                              second = first;
    second.in = first.out, second.norm = NULL, second.weighs = !first.weighs;
    second.weights = matrices_of(twins, l, down, downs, side);
    second.finish = adds ? PROJECT_ADD : PROJECT_STORE, second.out = out.on[side];
    twins_write_late(twins, in, side);
    device->kernels->route(
        device, &(struct batch){.token_count = l.tokens, .tokens = tokens.on[side]}, &routing);
    device->kernels->project_grouped(device, &first);
    device->kernels->project_grouped(device, &second);
  }
  expect_same_routes(twins, routes, checksum);
  twins_expect_same(twins, read_bytes);
  twins_expect_close(twins, out, (size_t)l.tokens, 10, false);
}

static void check(struct twins *twins, struct layer l) {
  for (size_t f = twins->dtype != DTYPE_BF16; f < COUNT_OF(FORMATS); f++)
    check_format(twins, l, FORMATS[f]);
}

static void one_token(void **state) {
  struct twins *twins = twins_open(state, LIMITS);
  check(twins, (struct layer){1, 1040, 48, 13, 9, 0, 13, RENORMALISED});
  check(twins, (struct layer){1, 72, 16, 16, 1, 0, 16, SIGMOID});
  check(twins, (struct layer){1, 520, 80, 512, 8, 1, 30, SOFTMAX});
  cuda_of(twins->devices[GPU])->sm_count = 1;
  check(twins, (struct layer){1, 200, 80, 13, 9, 0, 13, RENORMALISED});
}

static void few_routes_to_an_expert(void **state) {
  struct twins *twins = twins_open(state, LIMITS);
  check(twins, (struct layer){3, 136, 80, 8, 2, 0, 8, SOFTMAX});
  check(twins, (struct layer){37, 200, 48, 40, 3, 1, 20, RENORMALISED});
  check(twins, (struct layer){34, 136, 16, 130, 32, 1, 70, SOFTMAX});
  // A block takes one tile after another.
  cuda_of(twins->devices[GPU])->sm_count = 1;
  check(twins, (struct layer){20, 1040, 80, 12, 2, 0, 12, RENORMALISED});
  check(twins, (struct layer){41, 328, 144, 7, 2, 0, 7, SIGMOID});
}

// Each length of a tile, with several tiles for a block.
static void many_routes_to_an_expert(void **state) {
  static const int TOKEN_COUNTS[] = {50, 110, 230, 330, 700};
  struct twins *twins = twins_open(state, LIMITS);
  check(twins, (struct layer){70, 72, 16, 12, 3, 2, 4, SOFTMAX});
  cuda_of(twins->devices[GPU])->sm_count = 4;
  for (int i = 0; i < (int)COUNT_OF(TOKEN_COUNTS); i++)
    check(twins, (struct layer){TOKEN_COUNTS[i], 136, 80, 5, 2, 0, 5, i % (SIGMOID + 1)});
}

static void a_rank_with_no_routes(void **state) {
  struct twins *twins = twins_open(state, LIMITS);
  for (int tokens = 1; tokens < 200; tokens *= 12)
    check(twins, (struct layer){tokens, 72, 16, 4, 2, UNCHOSEN, 1, SOFTMAX});
}

static void before_hopper(void **state) {
  struct twins *twins = twins_open(state, LIMITS);
  struct cuda_device *cuda = cuda_of(twins->devices[GPU]);
  cuda->is_hopper_or_later = cuda->has_warpgroups = false;
  cuda->sm_shared_bytes = (size_t)100 * 1024;
  check(twins, (struct layer){1, 200, 48, 8, 2, 0, 8, SOFTMAX});
  check(twins, (struct layer){90, 200, 48, 8, 2, 0, 8, RENORMALISED});
  cuda->sm_count = 2;
  check(twins, (struct layer){1, 200, 80, 13, 9, 0, 13, RENORMALISED});
  check(twins, (struct layer){70, 200, 48, 8, 2, 0, 8, SOFTMAX});
}

static void a_token_wider_than_shared_memory_is_refused(void **state) {
  struct device *gpu = twins_open(state, LIMITS)->devices[GPU];
  struct kernel_limits limits = LIMITS;
  limits.hidden_size = (int)cuda_of(gpu)->block_shared_bytes / 2;
  struct error error = {0};
  assert_false(gpu->kernels->reserve(gpu, &limits, &error));
  assert_non_null(strstr(error.message, "too wide for experts"));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(one_token),
                                     cmocka_unit_test(few_routes_to_an_expert),
                                     cmocka_unit_test(many_routes_to_an_expert),
                                     cmocka_unit_test(a_rank_with_no_routes),
                                     cmocka_unit_test(before_hopper),
                                     cmocka_unit_test(a_token_wider_than_shared_memory_is_refused)};
  return twins_run(tests, COUNT_OF(tests), argc > 1 ? argv[1] : NULL);
}
