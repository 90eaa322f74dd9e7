// Limits that are too large for the simulation to reach.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/schedule/scheduler.h"

enum { PER_PLAN = 4, REQUEST_COUNT = 2 * PER_PLAN };

static void long_lists_of_biases_are_spread_over_plans(void **state) {
  (void)state;
  struct scheduler *scheduler = scheduler_create(step_limits_for(REQUEST_COUNT, 16, 64), 64, true);
  for (int i = 0; i < REQUEST_COUNT; i++) {
    struct request *request = request_create(NULL, NULL);
    request->max_tokens = 1;
    array_push(&request->prompt, i);
    for (int id = 0; id < SCHEDULER_ENOUGH_MARKS / PER_PLAN; id++)
      array_push(&request->biases, (struct token_bias){id, 1});
    scheduler_add(scheduler, request);
    request_release(request);
  }

  struct step_plan plan = {0};
  const struct token_result outputs[PER_PLAN] = {0};
  while (scheduler_plan(scheduler, &plan)) {
    assert_int_equal(plan.admissions.count, PER_PLAN);
    scheduler_accept(scheduler, &(struct step_result){plan.number, 0, outputs, PER_PLAN});
  }
  assert_int_equal(plan.number, REQUEST_COUNT / PER_PLAN);
  step_plan_free(&plan);
  scheduler_free(scheduler);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(long_lists_of_biases_are_spread_over_plans)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
