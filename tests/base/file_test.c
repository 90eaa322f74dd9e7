// JSON as people save it, size limits, and errors that name the file.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/base/file.h"
#include "worker/base/json_file.h"
#include "worker/base/numbers.h"

static void assert_mentions(const struct error *error, const char *words) {
  assert_int_equal(error->kind, ERROR_INPUT);
  if (!strstr(error->message, words)) fail_msg("'%s' lacks '%s'", error->message, words);
}

static void harmless_differences_change_nothing(void **state) {
  (void)state;
  const char *const forms[] = {
      "{\"n\":10000}",
      "{\"n\": 1e4}",
      "\xef\xbb\xbf{\"n\": 10000.0}",
      "\r\n{\r\n\t\"n\": 10000\r\n}\r\n",
      "{\"huge\": 1000000000000000019884624838656, \"n\": 10000}",
      "{\"odd\": [\"\\\" NaN\\\\\", NaN, Infinity, -Infinity], \"n\": 10000}",
      "{\"nul\": \"\\u0000\", \"n\": 10000}",
  };
  for (size_t i = 0; i < COUNT_OF(forms); i++) {
    struct error error;
    json_t *root = json_file_parse(forms[i], strlen(forms[i]), &error);
    if (!root) fail_msg("%s: %s", forms[i], error.message);
    assert_true(json_real_value(json_object_get(root, "n")) == 10000);
    json_decref(root);
  }
}

static void other_text_is_refused_with_the_cause(void **state) {
  (void)state;
  const char *const cases[][2] = {
      {"", "invalid JSON"},
      {"\xef\xbb\xbf", "invalid JSON"},
      {"{\n\"n\": 1,\n}", "line 3"},
      {"{} {}", "invalid JSON"},
      {"{\"n\": \"\xff\"}", "invalid JSON"},
      {"{\"n\": NaNs}", "invalid JSON"},
      {"{\"n\": NaN,\n\"m\": }", "line 2"},
      {"[1]", "not a JSON object"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct error error;
    assert_null(json_file_parse(cases[i][0], strlen(cases[i][0]), &error));
    assert_mentions(&error, cases[i][1]);
  }
}

static void nesting_is_limited(void **state) {
  (void)state;
  static char text[1 << 20];
  memset(text, '[', sizeof text);
  struct error error;
  assert_null(json_file_parse(text, sizeof text, &error));
  assert_mentions(&error, "column 2049: maximum parsing depth");
}

static void a_stream_is_read_whole_up_to_the_limit(void **state) {
  (void)state;
  static char text[200001];
  for (size_t i = 0; i < sizeof text; i++) text[i] = (char)mix_bits(i);
  FILE *stream = fmemopen(text, sizeof text, "r");
  struct bytes contents = {0};
  struct error error;
  assert_true(file_read_stream(stream, sizeof text, &contents, &error));
  assert_int_equal(contents.count, sizeof text);
  assert_memory_equal(contents.items, text, sizeof text);
  array_free(&contents);

  rewind(stream);
  assert_false(file_read_stream(stream, sizeof text - 1, &contents, &error));
  assert_mentions(&error, "limit of 200000 bytes");
  array_free(&contents);
  fclose(stream);
}

static void an_unreadable_file_is_named(void **state) {
  (void)state;
  char folder[] = "/tmp/lockstep file test XXXXXX";
  assert_non_null(mkdtemp(folder));
  char *path = string_format("%s/link.json", folder);
  assert_false(file_exists(folder, "link.json"));
  assert_int_equal(symlink("nowhere", path), 0);
  assert_true(file_exists(folder, "link.json"));

  struct error error;
  assert_null(json_file_read(folder, "link.json", MIB, &error));
  assert_mentions(&error, path);
  assert_null(json_file_read(folder, ".", MIB, &error));
  assert_mentions(&error, "is not a regular file");
  unlink(path);
  assert_int_equal(mkfifo(path, 0600), 0); // Nobody will write to it.
  assert_null(json_file_read(folder, "link.json", MIB, &error));
  assert_mentions(&error, "link.json: is not a regular file");
  unlink(path);
  rmdir(folder);
  free(path);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(harmless_differences_change_nothing),
      cmocka_unit_test(other_text_is_refused_with_the_cause),
      cmocka_unit_test(nesting_is_limited),
      cmocka_unit_test(a_stream_is_read_whole_up_to_the_limit),
      cmocka_unit_test(an_unreadable_file_is_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
