// What `lockstep render` cannot show: threads that share a template, and null content as served.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <stdio.h>

#include "worker/base/numbers.h"
#include "worker/base/thread.h"
#include "worker/chat/template.h"

static const char SOURCE[] =
    "{{ bos_token }}{% for m in messages %}{{ 'a' 'b' + m.role ~ [m.content] }}"
    "{{ m.tool_calls[0].function.arguments.x }}{% endfor %}";
static const char REQUEST[] =
    "{\"messages\": [{\"role\": \"developer\", \"content\": null, \"tool_calls\": "
    "[{\"function\": {\"name\": \"f\", \"arguments\": \"{\\\"x\\\": 1}\"}}]}]}";
static const char PROMPT[] = "<s>absystem['']1";

struct shared {
  const struct chat_template *template;
  _Atomic int right_count;
};

enum { THREAD_COUNT = 4, RENDER_COUNT = 200 };

static void *render_often(void *argument) {
  struct shared *shared = argument;
  json_t *request = json_loads(REQUEST, 0, NULL), *original = json_deep_copy(request);
  for (int i = 0; i < RENDER_COUNT; i++) {
    struct bytes text = {0};
    shared->right_count +=
        chat_template_render(shared->template, request, &text, &(struct error){0}) &&
        text.count == strlen(PROMPT) && memcmp(text.items, PROMPT, text.count) == 0 &&
        json_equal(request, original);
    array_free(&text);
  }
  json_decref(original);
  json_decref(request);
  return NULL;
}

static void threads_share_a_template_and_leave_the_request_alone(void **state) {
  (void)state;
  char folder[] = "/tmp/lockstep-template-XXXXXX";
  assert_non_null(mkdtemp(folder));
  char *path = string_format("%s/tokenizer_config.json", folder);
  json_t *settings = json_pack("{s:s, s:s}", "bos_token", "<s>", "chat_template", SOURCE);
  assert_int_equal(json_dump_file(settings, path, 0), 0);
  struct chat_template *template = chat_template_load(folder, NULL, &(struct error){0});
  remove(path);
  remove(folder);
  assert_string_equal(chat_template_source(template), SOURCE);

  struct shared shared = {template, 0};
  pthread_t threads[THREAD_COUNT];
  for (size_t i = 0; i < COUNT_OF(threads); i++) threads[i] = thread_start(render_often, &shared);
  for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
  assert_int_equal(shared.right_count, THREAD_COUNT * RENDER_COUNT);

  chat_template_free(template);
  json_decref(settings);
  free(path);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(threads_share_a_template_and_leave_the_request_alone)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
