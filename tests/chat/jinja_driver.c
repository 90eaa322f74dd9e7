// Renders many templates in one process. It reads {"variables", "now", "steps", "sources"} as JSON,
// and writes a list with each source's {"text"} or {"error"}.
#include "worker/chat/jinja/jinja.h"

static json_t *render(const json_t *source, struct jinja_input input) {
  struct error error;
  struct bytes text = {0};
  struct jinja *jinja = jinja_parse(json_string_value(source), json_string_length(source), &error);
  json_t *result = jinja && jinja_render(jinja, input, &text, &error)
                       ? json_pack("{s:s%}", "text", text.items, text.count)
                       : json_pack("{s:s}", "error", error.message);
  ASSERT(result); // Else it is not UTF-8.
  jinja_free(jinja);
  array_free(&text);
  return result;
}

int main(void) {
  json_t *job = json_loadf(stdin, JSON_ALLOW_NUL, NULL), *results = json_array();
  ASSERT(job);
  const json_t *sources = json_object_get(job, "sources");
  struct jinja_input input = {json_object_get(job, "variables"),
                              json_integer_value(json_object_get(job, "now")),
                              json_integer_value(json_object_get(job, "steps"))};
  for (size_t i = 0; i < json_array_size(sources); i++)
    json_array_append_new(results, render(json_array_get(sources, i), input));
  json_dumpf(results, stdout, 0);
  json_decref(results);
  json_decref(job);
  return 0;
}
