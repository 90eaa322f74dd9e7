// Arguments keep the model's own spelling, since a JSON library would round long numbers.
#include "worker/chat/calls/formats.h"

#include "worker/chat/calls/arguments.h"

static struct slice slice_of_string(const json_t *string) {
  return (struct slice){json_string_value(string), json_string_length(string)};
}

static const json_t *find_function(const json_t *tools, struct slice name) {
  for (size_t i = 0; i < json_array_size(tools); i++) {
    const json_t *function = json_object_get(json_array_get(tools, i), "function");
    const char *its_name = json_string_value(json_object_get(function, "name"));
    if (its_name && name.size && slice_is(name, its_name)) return function;
  }
  return NULL;
}

static struct bytes *add_call(struct calls *calls, const json_t *function) {
  array_push(calls, (struct call){.name = json_string_value(json_object_get(function, "name"))});
  return &calls->items[calls->count - 1].arguments;
}

static bool add_json_call(struct calls *calls, const json_t *function, struct slice arguments) {
  return function && arguments_from_json(arguments, add_call(calls, function));
}

struct call_object {
  const json_t *function;
  struct slice arguments; // Empty if there are none.
};

// An unknown or repeated member makes the object no call, since it would be lost.
static bool take_member(struct slice *text, const json_t *tools, struct call_object *object) {
  struct slice key_text, value_text;
  json_t *key = json_take(text, &key_text);
  json_t *value = key && slice_accept(text, ":") ? json_take(text, &value_text) : NULL;
  bool is_known = false;
  if (value && slice_is(key_text, "\"name\"") && !object->function) {
    object->function = find_function(tools, slice_of_string(value));
    is_known = object->function != NULL;
  } else if (value &&
             (slice_is(key_text, "\"arguments\"") || slice_is(key_text, "\"parameters\""))) {
    is_known = !object->arguments.size;
    object->arguments = value_text;
  } else if (value) {
    is_known = slice_is(key_text, "\"id\"") || slice_is(key_text, "\"type\"");
  }
  json_decref(key);
  json_decref(value);
  return is_known;
}

static bool take_call_object(struct slice *text, bool needs_arguments, const json_t *tools,
                             struct calls *calls) {
  struct call_object object = {0};
  if (!slice_accept(text, "{")) return false;
  do {
    if (!take_member(text, tools, &object)) return false;
  } while (slice_accept(text, ","));
  if (!object.arguments.size && needs_arguments) return false;
  return slice_accept(text, "}") &&
         add_json_call(calls, object.function,
                       object.arguments.size ? object.arguments : slice_of("{}"));
}

static bool read_hermes(const struct slice *fields, const json_t *tools, struct calls *calls) {
  struct slice object = fields[1];
  return take_call_object(&object, false, tools, calls);
}

// With no marker, an object that has only a name is more likely an answer.
static bool read_llama(const struct slice *fields, const json_t *tools, struct calls *calls) {
  struct slice object = fields[2];
  return take_call_object(&object, true, tools, calls);
}

static bool read_mistral(const struct slice *fields, const json_t *tools, struct calls *calls) {
  struct slice name = fields[1], id_marker = fields[2], id = fields[3], json = fields[5];
  if (id.size && !id_marker.size) return false;
  if (name.size) return add_json_call(calls, find_function(tools, name), json);
  if (id_marker.size || !slice_accept(&json, "[")) return false;
  do {
    if (!take_call_object(&json, false, tools, calls)) return false;
  } while (slice_accept(&json, ","));
  return slice_accept(&json, "]");
}

static bool read_qwen_coder(const struct slice *fields, const json_t *tools, struct calls *calls) {
  const json_t *function = find_function(tools, fields[2]);
  struct slice tags = {fields[4].start, fields[4].size - strlen("</function>")};
  return function && arguments_from_tags(tags, json_object_get(function, "parameters"),
                                         add_call(calls, function));
}

const struct call_grammar CALL_GRAMMARS[] = {
    [CALLS_HERMES] = {.fields = {{FIELD_MARKER, "<tool_call>"},
                                 {FIELD_JSON, NULL},
                                 {FIELD_MARKER, "</tool_call>"}},
                      .bare_openers = "",
                      .read = read_hermes},
    [CALLS_LLAMA] = {.fields = {{FIELD_OPTIONAL, "<|python_tag|>"},
                                {FIELD_OPTIONAL, ";"},
                                {FIELD_JSON, NULL}},
                     .bare_openers = "{;",
                     .read = read_llama},
    [CALLS_MISTRAL] = {.fields = {{FIELD_MARKER, "[TOOL_CALLS]"},
                                  {FIELD_WORD, NULL},
                                  {FIELD_OPTIONAL, "[CALL_ID]"},
                                  {FIELD_WORD, NULL},
                                  {FIELD_OPTIONAL, "[ARGS]"},
                                  {FIELD_JSON, NULL}},
                       .bare_openers = "",
                       .read = read_mistral},
    [CALLS_QWEN_CODER] = {.fields = {{FIELD_MARKER, "<tool_call>"},
                                     {FIELD_MARKER, "<function="},
                                     {FIELD_WORD, NULL},
                                     {FIELD_MARKER, ">"},
                                     {FIELD_UNTIL, "</function>"},
                                     {FIELD_MARKER, "</tool_call>"}},
                          .bare_openers = "",
                          .read = read_qwen_coder},
};

const struct reasoning_markers REASONING_MARKERS[] = {
    [REASONING_THINK] = {"<think>", "</think>"},
    [REASONING_MISTRAL] = {"[THINK]", "[/THINK]"},
};
