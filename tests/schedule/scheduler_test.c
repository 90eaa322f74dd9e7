// When steps are launched and collected, and limits that are too large for the simulation to reach.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/base/numbers.h"
#include "worker/schedule/scheduler.h"

enum { PER_PLAN = 4, REQUEST_COUNT = 2 * PER_PLAN };

static void expect_order(struct scheduler *scheduler, bool launches, bool collects) {
  struct step_plan plan = {0};
  struct step_order order = scheduler_decide(scheduler, &plan);
  assert_int_equal(order.launches, launches);
  assert_int_equal(order.collects, collects);
  step_plan_free(&plan);
}

static void accept_token(struct scheduler *scheduler, uint64_t step) {
  scheduler_accept(scheduler,
                   &(struct step_result){step, 0, &(struct token_result){.token.id = 0}, 1, NULL});
}

static struct scheduler *start_one_request(int max_tokens) {
  struct scheduler *scheduler = scheduler_create(step_limits_for(1, 16, 16), 1, true);
  struct request *request = request_create(NULL, NULL);
  request->max_tokens = max_tokens;
  array_push(&request->prompt, 1);
  scheduler_add(scheduler, request);
  request_release(request);
  return scheduler;
}

static void a_step_is_collected_once_the_next_is_launched_or_there_is_none(void **state) {
  (void)state;
  struct scheduler *scheduler = start_one_request(3);
  expect_order(scheduler, true, false);
  for (uint64_t step = 0; step < 3; step++) {
    expect_order(scheduler, step < 2, true);
    accept_token(scheduler, step);
  }
  expect_order(scheduler, false, false);
  scheduler_free(scheduler);
}

static void a_stopped_scheduler_only_collects(void **state) {
  (void)state;
  struct scheduler *scheduler = start_one_request(3);
  expect_order(scheduler, true, false);
  scheduler_stop(scheduler);
  expect_order(scheduler, false, true);
  accept_token(scheduler, 0);
  expect_order(scheduler, false, false);
  scheduler_free(scheduler);
}

static void long_lists_of_biases_are_spread_over_plans(void **state) {
  (void)state;
  struct scheduler *scheduler = scheduler_create(step_limits_for(REQUEST_COUNT, 16, 64), 64, true);
  for (int i = 0; i < REQUEST_COUNT; i++) {
    struct request *request = request_create(NULL, NULL);
    request->max_tokens = 1;
    array_push(&request->prompt, i);
    for (int id = 0; id < SCHEDULER_ENOUGH_PENALTIES / PER_PLAN; id++)
      array_push(&request->biases, (struct token_bias){id, 1});
    scheduler_add(scheduler, request);
    request_release(request);
  }

  struct step_plan plan = {0};
  const struct token_result outputs[PER_PLAN] = {0};
  while (scheduler_decide(scheduler, &plan).launches) {
    assert_int_equal(plan.admissions.count, PER_PLAN);
    scheduler_accept(scheduler, &(struct step_result){plan.number, 0, outputs, PER_PLAN, NULL});
  }
  assert_int_equal(plan.number, REQUEST_COUNT / PER_PLAN);
  step_plan_free(&plan);
  scheduler_free(scheduler);
}

static void add_prompt(struct scheduler *scheduler, int id, int length) {
  struct request *request = request_create(NULL, NULL);
  request->max_tokens = 8;
  for (int i = 0; i < length; i++) array_push(&request->prompt, id);
  scheduler_add(scheduler, request);
  request_release(request);
}

static size_t run_step(struct scheduler *scheduler) {
  static const struct token_result OUTPUTS[256];
  struct step_plan plan = {0};
  assert_true(scheduler_decide(scheduler, &plan).launches);
  size_t token_count = plan.tokens.count;
  scheduler_accept(scheduler,
                   &(struct step_result){plan.number, 0, OUTPUTS, (int)plan.outputs.count, NULL});
  step_plan_free(&plan);
  return token_count;
}

static void prompts_beside_decodes_end_at_whole_tiles_but_do_not_crawl(void **state) {
  static const struct {
    int decode_count, lengths[2];
    size_t step_tokens[2];
  } CASES[] = {
      {0, {600}, {600, 1}},          {10, {600}, {512, 10 + 98}},
      {10, {100}, {110, 11}},        {10, {300, 300}, {512, 11 + 98}},
      {10, {1400}, {1024, 256}},     {250, {200}, {450, 251}},
      {250, {600}, {768, 250 + 82}},
  };
  (void)state;
  for (size_t c = 0; c < COUNT_OF(CASES); c++) {
    struct scheduler *scheduler = scheduler_create(step_limits_for(256, 2048, 4096), 1024, false);
    for (int i = 0; i < CASES[c].decode_count; i++) add_prompt(scheduler, i, 2);
    if (CASES[c].decode_count) run_step(scheduler);
    for (int i = 0; i < 2 && CASES[c].lengths[i]; i++)
      add_prompt(scheduler, i, CASES[c].lengths[i]);
    for (int i = 0; i < 2; i++) assert_int_equal(run_step(scheduler), CASES[c].step_tokens[i]);
    scheduler_free(scheduler);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_step_is_collected_once_the_next_is_launched_or_there_is_none),
      cmocka_unit_test(a_stopped_scheduler_only_collects),
      cmocka_unit_test(long_lists_of_biases_are_spread_over_plans),
      cmocka_unit_test(prompts_beside_decodes_end_at_whole_tiles_but_do_not_crawl),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
