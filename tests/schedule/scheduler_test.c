// When steps are launched and collected, and limits that are too large for the simulation to reach.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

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

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_step_is_collected_once_the_next_is_launched_or_there_is_none),
      cmocka_unit_test(a_stopped_scheduler_only_collects),
      cmocka_unit_test(long_lists_of_biases_are_spread_over_plans),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
