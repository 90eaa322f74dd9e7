// A deadline ends the process if it is missed, and only then.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/deadline.h"
#include "worker/base/error.h"

static int exit_status_of(double timeout_s, double task_s) {
  pid_t child = fork();
  if (child == 0) {
    struct deadline *deadline = deadline_start(timeout_s, "sleeping", "wake up");
    clock_sleep_s(task_s);
    deadline_meet(deadline);
    _exit(0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_true(WIFEXITED(status));
  return WEXITSTATUS(status);
}

static void a_missed_deadline_is_fatal(void **state) {
  (void)state;
  assert_int_equal(exit_status_of(0.01, 20), ERROR_FAILURE);
}

static void meeting_a_deadline_does_not_wait_for_it(void **state) {
  (void)state;
  double started_s = clock_now_s();
  assert_int_equal(exit_status_of(20, 0.01), 0);
  assert_true(clock_now_s() - started_s < 10);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_missed_deadline_is_fatal),
      cmocka_unit_test(meeting_a_deadline_does_not_wait_for_it),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
