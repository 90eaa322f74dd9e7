// The stop filter, on examples and against a plain search.
#include "tests/text/fixture.h"

#include "worker/base/numbers.h"
#include "worker/text/stop_filter.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

// `expected` has a | after what each piece releases, or a ! once matched; the flush gives the rest.
static void assert_filters(const char *const *stops, const char *const *pieces,
                           const char *expected) {
  struct stop_strings strings = {0};
  for (; *stops; stops++) stop_strings_add(&strings, *stops, strlen(*stops));
  struct stop_automaton *automaton = stop_automaton_create(&strings);
  struct stop_filter filter = {.automaton = automaton};
  struct bytes released = {0};
  for (; *pieces; pieces++) {
    bool matched = stop_filter_push(&filter, *pieces, strlen(*pieces), &released);
    array_push(&released, matched ? '!' : '|');
  }
  stop_filter_flush(&filter, &released);
  assert_text(&released, expected);
  array_free(&released);
  stop_automaton_free(automaton);
  stop_strings_free(&strings);
}

static void without_stop_strings_all_passes(void **state) {
  (void)state;
  assert_filters(LIST(NULL), LIST("one", "", "two"), "one||two|");
}

static void no_part_of_a_split_stop_string_leaks(void **state) {
  (void)state;
  assert_filters(LIST("STOP"), LIST("go S", "TO", "P on", "more"), "go ||!!");
  assert_filters(LIST("€€"), LIST("₭", "€", "€"), "₭||!");
}

static void a_false_start_is_released(void **state) {
  (void)state;
  assert_filters(LIST("STOP"), LIST("ST", "ST", "AR", "STO"), "|ST|STAR||STO");
  assert_filters(LIST("aab"), LIST("a", "a", "a", "b"), "||a|!");
}

static void the_match_that_ends_first_wins_then_the_longest(void **state) {
  (void)state;
  assert_filters(LIST("abcd", "bc"), LIST("abcd"), "a!");
  assert_filters(LIST("c", "abc", "bc"), LIST("xabcd"), "x!");
}

static size_t random_below(uint64_t *seed, size_t limit) {
  return mix_bits(++*seed) % limit;
}

static void random_text(uint64_t *seed, char *text, size_t size) {
  for (size_t i = 0; i < size; i++) text[i] = (char)('a' + random_below(seed, 3));
  text[size] = '\0';
}

static void it_agrees_with_a_plain_search(void **state) {
  (void)state;
  enum { TRIALS = 20000, STOP_COUNT = 3, MAX_STOP_BYTES = 6, TEXT_BYTES = 40, PIECE_BYTES = 4 };
  uint64_t seed = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    char text[TEXT_BYTES + 1], stop[MAX_STOP_BYTES + 1];
    random_text(&seed, text, TEXT_BYTES);
    struct stop_strings strings = {0};
    size_t best_start = TEXT_BYTES, best_end = SIZE_MAX;
    for (int i = 0; i < STOP_COUNT; i++) {
      size_t size = 2 + random_below(&seed, MAX_STOP_BYTES - 1);
      random_text(&seed, stop, size);
      stop_strings_add(&strings, stop, size);
      const char *found = strstr(text, stop);
      if (!found) continue;
      size_t start = (size_t)(found - text), end = start + size;
      if (end > best_end || (end == best_end && start > best_start)) continue;
      best_start = start;
      best_end = end;
    }
    struct stop_automaton *automaton = stop_automaton_create(&strings);
    struct stop_filter filter = {.automaton = automaton};
    struct bytes released = {0};
    for (size_t at = 0; at < TEXT_BYTES; at += PIECE_BYTES)
      assert_int_equal(stop_filter_push(&filter, text + at, PIECE_BYTES, &released),
                       at + PIECE_BYTES >= best_end);
    stop_filter_flush(&filter, &released);
    if (best_end != SIZE_MAX) {
      size_t size;
      const char *match = stop_filter_match(&filter, &size);
      assert_int_equal(size, best_end - best_start);
      assert_memory_equal(match, text + best_start, size);
    }
    text[best_start] = '\0';
    assert_text(&released, text);
    array_free(&released);
    stop_automaton_free(automaton);
    stop_strings_free(&strings);
  }
}

// In quadratic time this would outlast the test's time limit.
static void many_long_stop_strings_cost_little(void **state) {
  (void)state;
  enum { LONGEST_BYTES = 1 << 20, SHORT_COUNT = 2000, TEXT_BYTES = 4 * LONGEST_BYTES };
  char *stop = NEW(char, LONGEST_BYTES);
  memset(stop, 'a', LONGEST_BYTES - 1);
  stop[LONGEST_BYTES - 1] = 'b';
  struct stop_strings strings = {0};
  stop_strings_add(&strings, stop, LONGEST_BYTES);
  for (size_t size = 1; size <= SHORT_COUNT; size++)
    stop_strings_add(&strings, stop + LONGEST_BYTES - size, size);
  struct stop_automaton *automaton = stop_automaton_create(&strings);
  struct stop_filter filter = {.automaton = automaton};
  struct bytes released = {0};
  for (size_t i = 0; i < TEXT_BYTES; i++)
    assert_false(stop_filter_push(&filter, "a", 1, &released));
  assert_true(stop_filter_push(&filter, "b", 1, &released));
  assert_int_equal(released.count, TEXT_BYTES + 1 - LONGEST_BYTES);
  array_free(&released);
  stop_automaton_free(automaton);
  stop_strings_free(&strings);
  free(stop);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(without_stop_strings_all_passes),
      cmocka_unit_test(no_part_of_a_split_stop_string_leaks),
      cmocka_unit_test(a_false_start_is_released),
      cmocka_unit_test(the_match_that_ends_first_wins_then_the_longest),
      cmocka_unit_test(it_agrees_with_a_plain_search),
      cmocka_unit_test(many_long_stop_strings_cost_little),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
