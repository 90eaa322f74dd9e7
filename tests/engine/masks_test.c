// Constrained and free requests share the steps of a real engine, on one CPU rank.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <unistd.h>

#include "collective/connect.h"
#include "worker/engine/engine.h"

enum { VOCAB_SIZE = 301, REQUESTS = 8, PROMPT_TOKENS = 21, MAX_TOKENS = 40, STRIDE = 7 };
enum { PAGES = 12, PATIENCE_S = 120 }; // Too few pages for all, so some are preempted.

static const struct model_config CONFIG = {.layer_count = 1,
                                           .hidden_size = 32,
                                           .ffn_size = 32,
                                           .vocab_size = VOCAB_SIZE,
                                           .head_count = 2,
                                           .kv_head_count = 1,
                                           .head_size = 16,
                                           .norm_epsilon = 1e-5F,
                                           .rope_scale = 1,
                                           .dtype = DTYPE_F32};

// Each id fixes the next one's remainder.
struct chain {
  struct constraint constraint;
  int32_t last_id;
};

static bool follows(int32_t last_id, int32_t id) {
  return id % STRIDE == last_id / STRIDE % STRIDE;
}

static void fill_mask(struct constraint *constraint, uint32_t *mask) {
  memset(mask, 0, mask_words(VOCAB_SIZE) * sizeof *mask);
  for (int id = 0; id < VOCAB_SIZE; id++)
    if (follows(((struct chain *)constraint)->last_id, id)) mask[id / 32] |= 1U << id % 32;
}

static bool take(struct constraint *constraint, int32_t id) {
  ((struct chain *)constraint)->last_id = id;
  return true;
}

static bool has_ended(const struct constraint *constraint) {
  (void)constraint;
  return false;
}

static void free_chain(struct constraint *constraint) {
  free(constraint);
}

static bool is_constrained(int index) {
  return index % 3 != 1;
}

static struct request *make_request(int index) {
  struct request *request = request_create(NULL, NULL);
  for (int i = 0; i < PROMPT_TOKENS; i++) array_push(&request->prompt, index + i);
  request->max_tokens = MAX_TOKENS - index;
  request->sampling.temperature = 1;
  request->sampling.seed = (uint64_t)index;
  request->sampling.top_k = index == 2 ? 5 : 0;
  if (!is_constrained(index)) return request;
  struct chain *chain = NEW(struct chain, 1);
  *chain = (struct chain){{fill_mask, take, NULL, has_ended, free_chain}, STRIDE * index};
  request->constraint = &chain->constraint;
  return request;
}

static void run(struct engine *engine, int first, int count, int32_t ids[REQUESTS][MAX_TOKENS]) {
  struct request *requests[REQUESTS] = {0};
  for (int i = first; i < first + count; i++) requests[i] = make_request(i);
  assert_true(engine_submit(engine, requests + first, (size_t)count));
  engine_await_idle(engine);
  for (int i = first; i < first + count; i++) {
    struct request_output output = {0};
    request_take_output(requests[i], &output);
    assert_int_equal(output.end, REQUEST_LENGTH);
    for (size_t t = 0; t < output.generated.count; t++)
      ids[i][t] = output.generated.items[t].token.id;
    request_output_free(&output);
    request_release(requests[i]);
  }
}

static void check_answers(struct engine *engine) {
  int32_t alone[REQUESTS][MAX_TOKENS] = {0}, together[REQUESTS][MAX_TOKENS] = {0};
  run(engine, 0, REQUESTS, together);
  assert_true(engine_load(engine).preemptions > 0);
  for (int i = 0; i < REQUESTS; i++) {
    run(engine, i, 1, alone);
    bool obeys = true;
    for (int t = 0; t < MAX_TOKENS - i; t++)
      obeys &= follows(t ? alone[i][t - 1] : STRIDE * i, alone[i][t]);
    assert_int_equal(obeys, is_constrained(i));
  }
  assert_memory_equal(together, alone, sizeof alone);
}

static void each_request_gets_what_it_would_alone(void **state) {
  (void)state;
  struct error error;
  struct step_limits limits = step_limits_for(REQUESTS, PROMPT_TOKENS + MAX_TOKENS, 32);
  struct device *device = cpu_device_open(CONFIG.dtype, 1);
  struct checkpoint *checkpoint = checkpoint_random(&CONFIG);
  struct rank_options options = {.config = &CONFIG,
                                 .shard = shard_of(&CONFIG, 0, 1),
                                 .limits = limits,
                                 .step_timeout_s = PATIENCE_S};
  struct rank *rank = rank_load(device, &options, checkpoint, &error);
  assert_true(rank && rank_allocate_kv(rank, PAGES, &error));
  struct collective *collective =
      collective_alone(device, (size_t)limits.token_count * CONFIG.hidden_size);
  rank_connect(rank, collective);
  struct control *control = control_open(&(struct control_options){.rank_count = 1}, &error);
  struct engine *engine = engine_start(
      rank, control,
      (struct engine_options){
          .limits = limits, .rank_count = 1, .page_count = PAGES, .vocab_size = VOCAB_SIZE});
  check_answers(engine);
  engine_stop(engine);
  control_close(control);
  rank_free(rank);
  collective_close_top(collective);
  checkpoint_close(checkpoint);
  device->close(device);
}

int main(void) {
  alarm(PATIENCE_S);
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_request_gets_what_it_would_alone)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
