// Growable arrays.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/base/array.h"

static void pushes_survive_few_moves(void **state) {
  (void)state;
  enum { COUNT = 100000, MOST_GROWTHS = 20 };
  struct token_ids ids = {0};
  int growths = 0;
  for (int i = 0; i < COUNT; i++) {
    size_t capacity = ids.capacity;
    array_push(&ids, (int32_t)ids.count * 3);
    growths += ids.capacity != capacity;
  }
  assert_int_equal(ids.count, COUNT);
  assert_in_range(growths, 1, MOST_GROWTHS);
  for (int i = 0; i < COUNT; i++) assert_int_equal(ids.items[i], i * 3);
  array_free(&ids);
}

static void a_compound_literal_can_be_pushed(void **state) {
  (void)state;
  struct point {
    int x, y;
  };
  struct ARRAY_OF(struct point) points = {0};
  array_push(&points, (struct point){1, 2});
  assert_int_equal(points.items[0].y, 2);
  array_free(&points);
}

static void appends_take_any_size(void **state) {
  (void)state;
  int32_t many[1000] = {[999] = 7};
  struct token_ids ids = {0};
  array_append(&ids, NULL, 0);
  assert_int_equal(ids.count, 0);
  assert_non_null(ids.items);
  array_push(&ids, 5);
  array_append(&ids, many, 1000);
  assert_int_equal(ids.count, 1001);
  assert_int_equal(ids.items[0], 5);
  assert_memory_equal(ids.items + 1, many, sizeof many);
  array_free(&ids);
}

static void a_freed_array_is_empty_and_usable(void **state) {
  (void)state;
  struct bytes text = {0};
  array_append(&text, "abc", 3);
  array_reserve(&text, 100);
  assert_true(text.count == 3 && text.capacity >= 103);
  array_free(&text);
  assert_true(!text.items && text.count == 0 && text.capacity == 0);
  array_push(&text, 'x');
  assert_int_equal(text.items[0], 'x');
  array_free(&text);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(pushes_survive_few_moves),
      cmocka_unit_test(a_compound_literal_can_be_pushed),
      cmocka_unit_test(appends_take_any_size),
      cmocka_unit_test(a_freed_array_is_empty_and_usable),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
