// UTF-8 validation at the edges of the Unicode standard's table of well-formed sequences.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "worker/base/numbers.h"
#include "worker/base/utf8.h"

static void valid_text_is_taken_whole(void **state) {
  (void)state;
  const char text[] = "a\0\x7f\xc2\x80\xe0\xa0\x80\xed\x9f\xbf\xef\xbf\xbf\xf4\x8f\xbf\xbf";
  assert_int_equal(utf8_valid_bytes(text, sizeof text), sizeof text);
}

static void the_prefix_ends_at_a_bad_sequence(void **state) {
  (void)state;
  const char *const texts[] = {"é\x80",         "é\xc0\x80",         "é\xe0\x9f\xbf",
                               "é\xed\xa0\x80", "é\xf0\x8f\xbf\xbf", "é\xf4\x90\x80\x80",
                               "é\xff",         "é\xe2\x82z"};
  for (size_t i = 0; i < COUNT_OF(texts); i++)
    assert_int_equal(utf8_valid_bytes(texts[i], strlen(texts[i])), strlen("é"));
}

static void a_character_cut_by_the_size_is_left_out(void **state) {
  (void)state;
  const char *const characters[] = {"é", "€", "😀"};
  for (size_t i = 0; i < COUNT_OF(characters); i++)
    for (size_t size = 0; size < strlen(characters[i]); size++)
      assert_int_equal(utf8_valid_bytes(characters[i], size), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(valid_text_is_taken_whole),
      cmocka_unit_test(the_prefix_ends_at_a_bad_sequence),
      cmocka_unit_test(a_character_cut_by_the_size_is_left_out),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
