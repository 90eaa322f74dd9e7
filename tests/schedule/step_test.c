// The batch buckets, for each of which the ranks capture a graph.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/step/step.h"

enum { MAX_SLOTS = 1024 };

static void every_batch_gets_the_smallest_bucket_that_holds_it(void **state) {
  (void)state;
  for (int slot_count = 1; slot_count <= MAX_SLOTS; slot_count++) {
    struct step_limits limits = {.slot_count = slot_count};
    for (int rows = 1, previous = 0; rows <= slot_count; rows++) {
      int bucket = step_bucket(&limits, rows);
      assert_in_range(bucket, rows, slot_count);
      assert_true(bucket < 2 * rows);
      if (rows <= previous) assert_int_equal(bucket, previous);
      previous = bucket;
    }
  }
}

static void buckets_are_few(void **state) {
  (void)state;
  struct step_limits limits = {.slot_count = 256};
  int count = 0;
  for (int rows = 1; rows <= limits.slot_count; rows++) count += step_bucket(&limits, rows) == rows;
  assert_in_range(count, 1, 16);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_batch_gets_the_smallest_bucket_that_holds_it),
      cmocka_unit_test(buckets_are_few),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
