// Renders many templates in one process. It reads {"variables", "now", "sources"} as JSON, and
// writes a list with each source's {"text"} or {"error"}.
#include "worker/chat/jinja/jinja.h"

static json_t *render(const json_t *source, const json_t *variables, time_t now) {
  struct error error;
  struct bytes text = {0};
  struct jinja *jinja = jinja_parse(json_string_value(source), json_string_length(source), &error);
  json_t *result = jinja && jinja_render(jinja, variables, now, &text, &error)
                       ? json_pack("{s:s%}", "text", text.items, text.count)
                       : json_pack("{s:s}", "error", error.message);
  ASSERT(result); // Else it is not UTF-8.
  jinja_free(jinja);
  array_free(&text);
  return result;
}

int main(void) {
  json_t *input = json_loadf(stdin, JSON_ALLOW_NUL, NULL), *results = json_array();
  ASSERT(input);
  const json_t *sources = json_object_get(input, "sources");
  for (size_t i = 0; i < json_array_size(sources); i++)
    json_array_append_new(results,
                          render(json_array_get(sources, i), json_object_get(input, "variables"),
                                 json_integer_value(json_object_get(input, "now"))));
  json_dumpf(results, stdout, 0);
  json_decref(results);
  json_decref(input);
  return 0;
}
