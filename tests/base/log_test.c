// Log lines and error messages: their form, and that no text can forge a line.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "worker/base/log.h"

enum { TIME_BYTES = sizeof "2025-01-31T12:00:00.000Z " - 1, LONG_TEXT_BYTES = 5000 };

// What logging `text` writes. Valid until the next call.
static const char *whole_line(enum log_level level, const char *text) {
  static char line[2 * LONG_TEXT_BYTES];
  line[0] = '\0';
  FILE *real_stderr = stderr;
  stderr = fmemopen(line, sizeof line, "w");
  log_line(level, "%s", text);
  fclose(stderr);
  stderr = real_stderr;
  return line;
}

// The same, after the time.
static const char *logged(enum log_level level, const char *text) {
  const char *line = whole_line(level, text);
  assert_memory_equal(line + TIME_BYTES - 2, "Z ", 2);
  return line + TIME_BYTES;
}

static const char *long_text(char byte) {
  static char text[LONG_TEXT_BYTES + 1];
  return memset(text, byte, LONG_TEXT_BYTES);
}

static int become_rank_three(void **state) {
  (void)state;
  log_set_rank(3);
  return 0;
}

static void a_line_names_level_and_rank(void **state) {
  (void)state;
  assert_string_equal(logged(LOG_INFO, "100%s café"), "info: rank 3: 100%s café\n");
  assert_string_equal(logged(LOG_WARNING, "w"), "warning: rank 3: w\n");
  assert_string_equal(logged(LOG_ERROR, ""), "error: rank 3: \n");
}

static void lines_below_the_level_are_dropped(void **state) {
  (void)state;
  assert_string_equal(whole_line(LOG_DEBUG, "d"), "");
  log_set_level(LOG_DEBUG);
  assert_string_equal(logged(LOG_DEBUG, "d"), "debug: rank 3: d\n");
  log_set_level(LOG_WARNING);
  assert_string_equal(whole_line(LOG_INFO, "i"), "");
  assert_string_equal(logged(LOG_WARNING, "w"), "warning: rank 3: w\n");
  log_set_level(LOG_ERROR);
  assert_string_equal(whole_line(LOG_WARNING, "w"), "");
  assert_string_equal(logged(LOG_ERROR, "e"), "error: rank 3: e\n");
  log_set_level(LOG_INFO);
}

static void control_characters_are_escaped(void **state) {
  (void)state;
  assert_string_equal(logged(LOG_INFO, "a\nb\r\033[2J\x1f \x7f~"),
                      "info: rank 3: a\\x0ab\\x0d\\x1b[2J\\x1f \\x7f~\n");
}

static void a_long_message_is_cut_to_one_line(void **state) {
  (void)state;
  const char *line = logged(LOG_WARNING, long_text('\n'));
  assert_in_range(strlen(line), ERROR_MESSAGE_BYTES * strlen("\\x0a"), LONG_TEXT_BYTES);
  assert_string_equal(strchr(line, '\n') - strlen("\\x0a"), "\\x0a\n");
}

static void assert_json_line(const char *text, const char *expected_start) {
  log_set_format(LOG_JSON);
  const char *line = whole_line(LOG_WARNING, text), *time, *level, *message;
  log_set_format(LOG_TEXT);
  assert_string_equal(strchr(line, '\n'), "\n");
  json_t *object = json_loads(line, 0, NULL);
  int rank;
  assert_int_equal(json_unpack(object, "{ss ss si ss !}", "time", &time, "level", &level, "rank",
                               &rank, "message", &message),
                   0);
  assert_int_equal(strlen(time), TIME_BYTES - 1);
  assert_string_equal(level, "warning");
  assert_int_equal(rank, 3);
  assert_memory_equal(message, expected_start, strlen(expected_start));
  json_decref(object);
}

static void any_text_makes_one_json_object(void **state) {
  (void)state;
  assert_json_line("\",\"rank\":9}\n\\ \x7f café", "\",\"rank\":9}\n\\ \x7f café");
  assert_json_line("a\xff\xc3 z\xe2\x82", "a?? z??");
  assert_json_line(long_text('\1'), "\1\1\1");
}

static void a_prefix_keeps_the_cause_and_its_kind(void **state) {
  (void)state;
  struct error error;
  assert_false(error_input(&error, "size %d", 7));
  assert_false(error_prefix(&error, "file %s", "a"));
  assert_string_equal(error.message, "file a: size 7");
  assert_int_equal(error.kind, ERROR_INPUT);

  assert_false(error_failure(&error, "%s", long_text('x')));
  error_prefix(&error, "%s", long_text('y'));
  assert_int_equal(strlen(error.message), ERROR_MESSAGE_BYTES - 1);
  assert_int_equal(error.kind, ERROR_FAILURE);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_line_names_level_and_rank),
      cmocka_unit_test(lines_below_the_level_are_dropped),
      cmocka_unit_test(control_characters_are_escaped),
      cmocka_unit_test(a_long_message_is_cut_to_one_line),
      cmocka_unit_test(any_text_makes_one_json_object),
      cmocka_unit_test(a_prefix_keeps_the_cause_and_its_kind),
  };
  return cmocka_run_group_tests(tests, become_rank_three, NULL);
}
