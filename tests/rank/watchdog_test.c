// A failed collective ends the process, with the name of a lost rank if one is soon found.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/error.h"
#include "worker/rank/watchdog.h"

static const char *broken_socket(struct collective *collective) {
  (void)collective;
  return "a socket has closed";
}

static void expect_last_words(double rank_missed_after_s, const char *words) {
  int ends[2], status;
  assert_int_equal(pipe(ends), 0);
  pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    watchdog_start(&(struct collective){.failure = broken_socket}, INFINITY);
    clock_sleep_s(rank_missed_after_s);
    fatal("lost rank 1");
  }
  close(ends[1]);
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_true(WIFEXITED(status) && WEXITSTATUS(status) == ERROR_FAILURE);
  char log[ERROR_MESSAGE_BYTES] = "";
  assert_true(read(ends[0], log, sizeof log - 1) > 0);
  close(ends[0]);
  if (!strstr(log, words)) fail_msg("%s", log);
}

static void a_lost_rank_is_named_though_the_collective_fails_first(void **state) {
  (void)state;
  expect_last_words(0.1, "lost rank 1");
}

static void otherwise_the_collective_is(void **state) {
  (void)state;
  expect_last_words(20, "a collective has failed: a socket has closed");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_lost_rank_is_named_though_the_collective_fails_first),
      cmocka_unit_test(otherwise_the_collective_is),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
