// ThreadSanitizer, with our options and suppressions, still fails a program that races.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker/base/memory.h"
#include "worker/base/thread.h"

enum { SKIPPED_STATUS = 77, RACE_STATUS = 66 };

#ifdef __SANITIZE_THREAD__
static const bool IS_SANITIZED = true;
#else
static const bool IS_SANITIZED = false;
#endif

// Relaxed, so that the threads take turns without being ordered.
static atomic_bool has_written;

static void *write_number(void *number) {
  *(volatile long *)number = 1;
  atomic_store_explicit(&has_written, true, memory_order_relaxed);
  return NULL;
}

static int status_of_write_then_free(bool is_ordered) {
  pid_t child = fork();
  if (child == 0) {
    long *number = NEW(long, 1);
    pthread_t thread = thread_start(write_number, number);
    if (is_ordered) pthread_join(thread, NULL);
    while (!atomic_load_explicit(&has_written, memory_order_relaxed)) sched_yield();
    free(number);
    if (!is_ordered) pthread_join(thread, NULL);
    _exit(0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_true(WIFEXITED(status));
  return WEXITSTATUS(status);
}

static void only_a_race_fails(void **state) {
  (void)state;
  assert_int_equal(status_of_write_then_free(true), 0);
  assert_int_equal(status_of_write_then_free(false), RACE_STATUS);
}

int main(void) {
  if (!IS_SANITIZED) {
    puts("skipped: built without ThreadSanitizer");
    return SKIPPED_STATUS;
  }
  const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_race_fails)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
