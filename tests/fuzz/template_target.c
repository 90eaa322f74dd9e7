// The parts of an input: a template, and a chat request's JSON. The template is rendered with the
// request as its variables, and the request goes through a checkpoint's fixed template too.
#include "tests/fuzz/fuzzer.h"
#include "worker/base/utf8.h"
#include "worker/chat/jinja/jinja.h"
#include "worker/chat/template.h"

enum { MAX_STEPS = 100000 }; // With the real limit, the fuzzer would spend its time in long loops.

static const struct chat_template *fixed_template(void) {
  static const char SOURCE[] =
      "{{ messages | tojson }}{{ tools }}{{ messages[-1].content | trim }}";
  static const struct chat_template *template;
  if (template) return template;
  scratch_write("chat_template.jinja", (struct input){SOURCE, strlen(SOURCE)});
  template = chat_template_load(scratch_folder(), NULL, &(struct error){0});
  ASSERT(!chat_template_refusal(template));
  return template;
}

static void check_outcome(bool is_rendered, struct bytes *text, const struct error *error) {
  ASSERT(is_rendered || text->count == 0);
  ASSERT(utf8_valid_bytes(text->items, text->count) == text->count);
  if (!is_rendered) check_refusal(error);
  array_free(text);
}

// Renders share the tree, so one must leave nothing there for the next.
static void render_twice(const struct jinja *jinja, const json_t *variables) {
  struct jinja_input input = {.variables = variables, .max_steps = MAX_STEPS};
  struct bytes first = {0}, second = {0};
  struct error error;
  bool is_rendered = jinja_render(jinja, input, &first, &error);
  ASSERT(jinja_render(jinja, input, &second, &error) == is_rendered && first.count == second.count);
  ASSERT(!first.count || memcmp(first.items, second.items, first.count) == 0);
  check_outcome(is_rendered, &first, &error);
  array_free(&second);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct input rest = {(const char *)data, size}, source = input_take_part(&rest);
  json_t *request = rest.size ? json_loadb(rest.start, rest.size, JSON_ALLOW_NUL, NULL) : NULL;
  if (!json_is_object(request)) {
    json_decref(request);
    request = json_object();
  }
  struct error error;
  struct jinja *jinja = jinja_parse(source.start, source.size, &error);
  if (jinja)
    render_twice(jinja, request);
  else
    check_refusal(&error);
  jinja_free(jinja);

  struct bytes text = {0};
  check_outcome(chat_template_render(fixed_template(), request, &text, &error), &text, &error);
  json_decref(request);
  return 0;
}
