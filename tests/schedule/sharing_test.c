// How many prompt tokens are computed, and in which step, when requests have a prefix in common.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/schedule/scheduler.h"

enum { SLOTS = 9, PAGES = 2048, CONTEXT = 16384, STEP_TOKENS = 4096, MAX_REQUESTS = 16 };
// Of a prompt of LENGTH tokens, TAIL lie past its last whole page.
enum { LENGTH = 1000, TAIL = LENGTH % PAGE_TOKENS };

struct run {
  struct scheduler *scheduler;
  struct step_plan plan;
  struct request *requests[MAX_REQUESTS];
  int request_count, computed_tokens;
  int output_counts[STEPS_IN_FLIGHT];
  uint64_t launched, collected;
};

static struct run start(int page_count, bool reuses_prefixes) {
  struct step_limits limits = step_limits_for(SLOTS, CONTEXT, STEP_TOKENS);
  return (struct run){.scheduler = scheduler_create(limits, page_count, reuses_prefixes)};
}

// The prompt is `shared_length` zeros, and then `id` up to its `length`. It wants one token.
static struct request *add(struct run *run, int shared_length, int32_t id, int length,
                           const char *salt) {
  struct request *request = run->requests[run->request_count++] = request_create(NULL, NULL);
  for (int i = 0; i < length; i++) array_push(&request->prompt, i < shared_length ? 0 : id);
  array_append(&request->cache_salt, salt, strlen(salt));
  request->max_tokens = 1;
  scheduler_add(run->scheduler, request);
  return request;
}

static void add_equal(struct run *run, int count) {
  for (int i = 0; i < count; i++) add(run, 0, 1, LENGTH, "");
}

// Returns how many tokens the step has.
static int launch(struct run *run) {
  if (!scheduler_decide(run->scheduler, &run->plan).launches) return 0;
  run->output_counts[run->launched++ % STEPS_IN_FLIGHT] = (int)run->plan.outputs.count;
  run->computed_tokens += (int)run->plan.tokens.count;
  return (int)run->plan.tokens.count;
}

static void collect(struct run *run, int32_t id) {
  struct token_result outputs[SLOTS];
  for (int i = 0; i < SLOTS; i++) outputs[i] = (struct token_result){.token.id = id};
  uint64_t number = run->collected++;
  int count = run->output_counts[number % STEPS_IN_FLIGHT];
  scheduler_accept(run->scheduler, &(struct step_result){number, 0, outputs, count, NULL});
}

// Runs what is left, and returns how many tokens were computed in all.
static int finish(struct run *run) {
  do {
    while (run->collected < run->launched) collect(run, 0);
  } while (launch(run));
  struct scheduler_load load = scheduler_load(run->scheduler);
  assert_int_equal(load.running_count + load.waiting_count + load.held_pages, 0);
  for (int i = 0; i < run->request_count; i++) request_release(run->requests[i]);
  step_plan_free(&run->plan);
  scheduler_free(run->scheduler);
  return run->computed_tokens;
}

static void equal_prompts_are_computed_once(void **state) {
  (void)state;
  struct run run = start(PAGES, true);
  add_equal(&run, 8);
  assert_int_equal(finish(&run), LENGTH + 7 * TAIL);
}

static void each_level_of_a_tree_is_computed_once(void **state) {
  (void)state;
  enum { TRUNK = 10 * PAGE_TOKENS };
  struct run run = start(PAGES, true);
  for (int i = 0; i < 8; i++) add(&run, TRUNK, 1 + i % 2, LENGTH, "");
  assert_int_equal(finish(&run), TRUNK + 2 * (LENGTH - TRUNK) + 6 * TAIL);
}

static void other_salts_neither_share_nor_wait(void **state) {
  (void)state;
  const char *const salts[] = {"", "a", "b", "a", "b", ""};
  struct run run = start(PAGES, true);
  for (int i = 0; i < 6; i++) add(&run, 0, 1, LENGTH, salts[i]);
  assert_int_equal(launch(&run), 3 * LENGTH);
  collect(&run, 0);
  assert_int_equal(launch(&run), 3 * TAIL);
  add(&run, 0, 1, LENGTH, "c");
  assert_int_equal(finish(&run), 4 * LENGTH + 3 * TAIL);
}

static void without_reuse_nobody_shares_or_waits(void **state) {
  (void)state;
  struct run run = start(PAGES, false);
  add_equal(&run, 4);
  assert_int_equal(launch(&run), 4 * LENGTH);
  collect(&run, 0);
  add_equal(&run, 1);
  assert_int_equal(finish(&run), 5 * LENGTH);
}

static void nobody_waits_for_a_page_that_it_must_compute(void **state) {
  (void)state;
  struct run run = start(PAGES, true);
  for (int i = 0; i < 2; i++) add(&run, 0, 1, PAGE_TOKENS, "");
  assert_int_equal(launch(&run), 2 * PAGE_TOKENS);
  finish(&run);
}

static void others_pass_but_leave_the_deferred_their_slots(void **state) {
  (void)state;
  struct run run = start(PAGES, true);
  add_equal(&run, SLOTS - 1);
  add(&run, 0, 2, 100, "");
  add(&run, 0, 3, 200, "");
  assert_int_equal(launch(&run), LENGTH + 100);
  assert_int_equal(scheduler_load(run.scheduler).deferred_count, SLOTS - 2);
  assert_int_equal(launch(&run), 0);
  collect(&run, 0);
  assert_int_equal(launch(&run), (SLOTS - 2) * TAIL + 200);
  assert_int_equal(scheduler_load(run.scheduler).prefilled_tokens, run.computed_tokens);
  finish(&run);
}

static void a_long_prompt_that_has_passed_makes_way_again(void **state) {
  (void)state;
  struct run run = start(PAGES, true);
  add_equal(&run, 3);
  add(&run, 0, 2, 3 * STEP_TOKENS, "");
  assert_int_equal(launch(&run), STEP_TOKENS);
  collect(&run, 0);
  assert_int_equal(launch(&run), STEP_TOKENS);
  assert_int_equal(run.plan.outputs.count, 2);
  assert_int_equal(finish(&run), LENGTH + 2 * TAIL + 3 * STEP_TOKENS);
}

static void the_next_takes_over_from_one_that_is_cancelled(void **state) {
  (void)state;
  struct run run = start(PAGES, true);
  add_equal(&run, 4);
  assert_int_equal(launch(&run), LENGTH);
  request_cancel(run.requests[0]);
  assert_int_equal(launch(&run), LENGTH);
  assert_int_equal(finish(&run), 2 * LENGTH + 2 * TAIL);
}

static void one_that_is_preempted_is_awaited_again(void **state) {
  (void)state;
  struct run run = start(4, true);
  add(&run, 0, 2, PAGE_TOKENS, "")->max_tokens = 2;
  add(&run, 0, 1, 2 * PAGE_TOKENS, "")->max_tokens = 2;
  add(&run, 0, 1, 2 * PAGE_TOKENS + 1, "");
  assert_int_equal(launch(&run), 3 * PAGE_TOKENS);
  assert_int_equal(scheduler_load(run.scheduler).deferred_count, 1);
  assert_int_equal(launch(&run), 1); // Two want the last page.
  assert_int_equal(scheduler_load(run.scheduler).preemptions, 1);
  assert_int_equal(finish(&run), (3 * PAGE_TOKENS + 1) + (2 * PAGE_TOKENS + 1) + 1);
}

static void pages_that_were_not_finite_are_computed_again(void **state) {
  (void)state;
  struct run run = start(PAGES, true);
  add_equal(&run, 4);
  assert_int_equal(launch(&run), LENGTH);
  collect(&run, NO_TOKEN);
  assert_int_equal(finish(&run), 2 * LENGTH + 2 * TAIL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(equal_prompts_are_computed_once),
      cmocka_unit_test(each_level_of_a_tree_is_computed_once),
      cmocka_unit_test(other_salts_neither_share_nor_wait),
      cmocka_unit_test(without_reuse_nobody_shares_or_waits),
      cmocka_unit_test(nobody_waits_for_a_page_that_it_must_compute),
      cmocka_unit_test(others_pass_but_leave_the_deferred_their_slots),
      cmocka_unit_test(a_long_prompt_that_has_passed_makes_way_again),
      cmocka_unit_test(the_next_takes_over_from_one_that_is_cancelled),
      cmocka_unit_test(one_that_is_preempted_is_awaited_again),
      cmocka_unit_test(pages_that_were_not_finite_are_computed_again),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
