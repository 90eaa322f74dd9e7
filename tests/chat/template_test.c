// What `lockstep render` cannot show: threads that share a template, and null content as served.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <stdio.h>

#include "worker/base/numbers.h"
#include "worker/base/thread.h"
#include "worker/chat/template.h"

static const char SOURCE[] = "{% for m in messages %}{{ 'a' 'b' + m.role ~ [m.content] }}"
                             "{{ m.tool_calls[0].function.arguments.x }}{% endfor %}";
static const char REQUEST[] =
    "{\"messages\": [{\"role\": \"developer\", \"content\": null, \"tool_calls\": "
    "[{\"function\": {\"name\": \"f\", \"arguments\": \"{\\\"x\\\": 1}\"}}]}]}";
static const char PROMPT[] = "absystem['']1";

struct shared {
  const struct chat_template *template;
  const json_t *request;
  _Atomic int right_count;
};

enum { THREAD_COUNT = 4, RENDER_COUNT = 200 };

static void *render_often(void *argument) {
  struct shared *shared = argument;
  for (int i = 0; i < RENDER_COUNT; i++) {
    struct bytes text = {0};
    shared->right_count +=
        chat_template_render(shared->template, shared->request, &text, &(struct error){0}) &&
        text.count == strlen(PROMPT) && memcmp(text.items, PROMPT, text.count) == 0;
    array_free(&text);
  }
  return NULL;
}

static void threads_share_a_template_and_leave_the_request_alone(void **state) {
  (void)state;
  FILE *file = tmpfile();
  fputs(SOURCE, file);
  fflush(file);
  char *path = string_format("/dev/fd/%d", fileno(file));
  struct chat_template *template = chat_template_load("tests/chat", path, &(struct error){0});
  assert_non_null(template);
  assert_string_equal(chat_template_source(template), SOURCE);
  json_t *request = json_loads(REQUEST, 0, NULL), *original = json_deep_copy(request);

  struct shared shared = {template, request, 0};
  pthread_t threads[THREAD_COUNT];
  for (size_t i = 0; i < COUNT_OF(threads); i++) threads[i] = thread_start(render_often, &shared);
  for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
  assert_int_equal(shared.right_count, THREAD_COUNT * RENDER_COUNT);
  assert_true(json_equal(request, original));

  json_decref(original);
  json_decref(request);
  chat_template_free(template);
  free(path);
  fclose(file);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(threads_share_a_template_and_leave_the_request_alone)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
