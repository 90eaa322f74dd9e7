#include "worker/grammar/wishes.h"

#include "worker/base/numbers.h"

static const json_t *member(const json_t *object, const char *name) {
  const json_t *value = json_object_get(object, name);
  return json_is_null(value) ? NULL : value;
}

static bool is_text(const json_t *value, const char *text) {
  return json_string_length(value) == strlen(text) && strcmp(json_string_value(value), text) == 0;
}

static bool wish_for(struct wishes *wishes, enum answer answer, const json_t *value,
                     const char *field, struct error *error) {
  if (!value || (answer == ANSWER_OBJECT && json_is_false(value))) return true;
  if (wishes->answer)
    return error_input(error, "%s: it cannot be combined with %s", field, wishes->field);
  *wishes = (struct wishes){.answer = answer, .value = value, .field = field};
  return true;
}

static bool read_response_format(struct wishes *wishes, const json_t *request,
                                 struct error *error) {
  const char *field = "response_format";
  const json_t *format = member(request, field), *type = member(format, "type");
  if (!format || (json_is_object(format) && !json_object_size(format)) || is_text(type, "text"))
    return true;
  const json_t *beside = member(format, "schema"); // Where llama.cpp's clients put it.
  if (is_text(type, "json_object") && beside)
    return wish_for(wishes, ANSWER_SCHEMA, beside, field, error);
  if (is_text(type, "json_object")) return wish_for(wishes, ANSWER_OBJECT, format, field, error);
  if (!is_text(type, "json_schema"))
    return error_input(error, "%s: its type must be text, json_object or json_schema", field);
  const json_t *schema = member(member(format, "json_schema"), "schema");
  return schema ? wish_for(wishes, ANSWER_SCHEMA, schema, field, error)
                : error_input(error, "%s: it has no schema", field);
}

static const struct kind {
  const char *name, *field, *older_field;
  enum answer answer;
} KINDS[] = {
    {"json", "structured_outputs.json", "guided_json", ANSWER_SCHEMA},
    {"regex", "structured_outputs.regex", "guided_regex", ANSWER_REGEX},
    {"choice", "structured_outputs.choice", "guided_choice", ANSWER_CHOICE},
    {"json_object", "structured_outputs.json_object", NULL, ANSWER_OBJECT},
};

static bool read_structured_outputs(struct wishes *wishes, const json_t *request,
                                    struct error *error) {
  const json_t *outputs = member(request, "structured_outputs");
  if (outputs && !json_is_object(outputs))
    return error_input(error, "structured_outputs: it must be an object");
  const char *name;
  json_t *value;
  json_object_foreach((json_t *)outputs, name, value) {
    const struct kind *kind = KINDS, *end = KINDS + COUNT_OF(KINDS);
    while (kind < end && strcmp(kind->name, name) != 0) kind++;
    if (kind == end && !json_is_null(value) && !json_is_false(value))
      return error_input(error, "structured_outputs: Lockstep takes only json, json_object, regex "
                                "or choice");
    if (kind < end && !wish_for(wishes, kind->answer, member(outputs, name), kind->field, error))
      return false;
  }
  for (const struct kind *kind = KINDS; kind->older_field; kind++) {
    const json_t *older = member(request, kind->older_field);
    bool is_empty = (json_is_array(older) && !json_array_size(older)) ||
                    (json_is_object(older) && !json_object_size(older));
    if (!is_empty && !wish_for(wishes, kind->answer, older, kind->older_field, error)) return false;
  }
  return true;
}

// Taken for false, any other value would drop a guarantee in silence.
static bool check_strict_flags(const json_t *tools, struct error *error) {
  for (size_t i = 0; i < json_array_size(tools); i++) {
    const json_t *strict = member(member(json_array_get(tools, i), "function"), "strict");
    if (strict && !json_is_boolean(strict))
      return error_input(error, "tools[%zu]: strict must be true or false", i);
  }
  return true;
}

static bool has_strict_tool(const json_t *tools) {
  for (size_t i = 0; i < json_array_size(tools); i++)
    if (tool_is_strict(json_array_get(tools, i))) return true;
  return false;
}

static bool read_tool_choice(struct wishes *wishes, const json_t *request, enum call_format format,
                             struct error *error) {
  const json_t *choice = member(request, "tool_choice"), *tools = member(request, "tools");
  const char *name = json_string_value(member(member(choice, "function"), "name"));
  if (is_text(choice, "none")) return true;
  if (!check_strict_flags(tools, error)) return false;
  wishes->calls = (struct call_wishes){
      .format = format,
      .tools = tools,
      .name = name,
      .is_single = name || json_is_false(member(request, "parallel_tool_calls"))};
  if (!choice || is_text(choice, "auto")) {
    if (format && json_array_size(tools))
      wishes->calling = has_strict_tool(tools) ? CALLING_STRICTLY : CALLING_FREELY;
    return true;
  }
  if (!name && !is_text(choice, "required"))
    return error_input(error, "tool_choice: it must be none, auto or required, or name a function");
  if (!json_array_size(tools)) return error_input(error, "tool_choice: there are no tools to call");
  wishes->calling = CALLING_ALWAYS;
  return format || error_input(error, "tool_choice: the model's chat template shows no format of "
                                      "calls that Lockstep reads; see --tool-call-parser");
}

bool wishes_read(struct wishes *wishes, const json_t *request, enum call_format format,
                 struct error *error) {
  *wishes = (struct wishes){0};
  return read_response_format(wishes, request, error) &&
         read_structured_outputs(wishes, request, error) &&
         read_tool_choice(wishes, request, format, error);
}
