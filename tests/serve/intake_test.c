// The intake pool's lanes, its limits, and jobs that are given up in each state.
#include "tests/serve/harness.h"
#include "worker/base/numbers.h"

enum { SMALL_BYTES = 100 };
#define LARGE_BYTES (16 * MIB)
#define LARGE_LANE_BYTES (128 * MIB)

static void let_finish(struct blocker *blocker, const struct intake_job *job) {
  bell_ring(&blocker->gate);
  bell_await(&blocker->started);
  assert_true(intake_job_is_done(job));
}

static void a_small_job_does_not_wait_for_large_ones(void **state) {
  (void)state;
  struct intake *intake = intake_create();
  struct blocker running = BLOCKER, waiting = BLOCKER, small = BLOCKER;
  struct intake_job *running_job = blocker_add(&running, intake, LARGE_BYTES);
  struct intake_job *waiting_job = blocker_add(&waiting, intake, LARGE_BYTES);
  bell_await(&running.started);
  struct intake_job *small_job = blocker_add(&small, intake, SMALL_BYTES);
  bell_await(&small.started);
  assert_false(intake_job_is_done(small_job));
  let_finish(&small, small_job);
  intake_job_close(small_job);
  assert_int_equal(small.freed.count, 1);

  intake_job_close(waiting_job);
  assert_int_equal(waiting.freed.count, 1);
  intake_job_close(running_job);
  assert_int_equal(running.freed.count, 0);
  bell_ring(&running.gate);
  intake_free(intake);
  assert_int_equal(running.freed.count, 1);
  assert_int_equal(running.started.count, 0); // A closed job wakes nobody,
  assert_int_equal(waiting.started.count, 0); // and one that waited never runs.
}

static void no_job_waits_for_slow_ones(void **state) {
  (void)state;
  struct intake *intake = intake_create();
  struct blocker slow[] = {BLOCKER, BLOCKER}, small = BLOCKER;
  struct intake_job *slow_jobs[COUNT_OF(slow)];
  for (size_t i = 0; i < COUNT_OF(slow); i++) {
    slow[i].is_slow = true;
    slow_jobs[i] = blocker_add(&slow[i], intake, SMALL_BYTES);
    bell_await(&slow[i].started);
  }
  struct intake_job *small_job = blocker_add(&small, intake, SMALL_BYTES);
  bell_await(&small.started);
  let_finish(&small, small_job);
  intake_job_close(small_job);
  for (size_t i = 0; i < COUNT_OF(slow); i++) {
    let_finish(&slow[i], slow_jobs[i]);
    intake_job_close(slow_jobs[i]);
  }
  intake_free(intake);
}

static void a_full_lane_refuses_until_a_job_is_closed(void **state) {
  (void)state;
  enum { FIT = LARGE_LANE_BYTES / LARGE_BYTES };
  struct intake *intake = intake_create();
  struct blocker first = BLOCKER, others = BLOCKER, refused = BLOCKER;
  struct intake_job *jobs[FIT];
  for (size_t i = 0; i < FIT; i++)
    assert_non_null(jobs[i] = blocker_add(i ? &others : &first, intake, LARGE_BYTES));
  assert_null(blocker_add(&refused, intake, 2 * MIB));
  assert_int_equal(refused.freed.count, 1);
  intake_job_close(jobs[1]);
  assert_non_null(jobs[1] = blocker_add(&others, intake, LARGE_BYTES));
  for (size_t i = FIT; i-- > 0;) intake_job_close(jobs[i]);
  bell_ring(&first.gate);
  intake_free(intake);
}

static void a_result_counts_until_its_job_is_closed(void **state) {
  (void)state;
  struct intake *intake = intake_create();
  struct blocker first = BLOCKER, second = BLOCKER, refused = BLOCKER;
  first.result_bytes = LARGE_LANE_BYTES - LARGE_BYTES;
  struct intake_job *first_job = blocker_add(&first, intake, LARGE_BYTES);
  bell_await(&first.started);
  assert_int_equal(first.room_bytes, LARGE_LANE_BYTES);
  let_finish(&first, first_job);

  assert_null(blocker_add(&refused, intake, LARGE_BYTES + 1));
  struct intake_job *second_job = blocker_add(&second, intake, 2 * MIB);
  bell_await(&second.started);
  assert_int_equal(second.room_bytes, LARGE_BYTES);
  let_finish(&second, second_job);
  intake_job_close(first_job);
  intake_job_close(second_job);
  intake_free(intake);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_small_job_does_not_wait_for_large_ones),
      cmocka_unit_test(no_job_waits_for_slow_ones),
      cmocka_unit_test(a_full_lane_refuses_until_a_job_is_closed),
      cmocka_unit_test(a_result_counts_until_its_job_is_closed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
