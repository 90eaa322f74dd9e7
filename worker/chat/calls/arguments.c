#include "worker/chat/calls/arguments.h"

#include "worker/base/numbers.h"
#include "worker/chat/calls/tags.h"

json_t *json_take(struct slice *text, struct slice *spelling) {
  const size_t flags =
      JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;
  slice_skip_space(text);
  json_error_t end;
  json_t *value = json_loadb(text->start, text->size, flags, &end);
  if (value) *spelling = slice_take(text, (size_t)end.position);
  return value;
}

static json_t *parse_whole(struct slice text) {
  struct slice spelling;
  json_t *value = json_take(&text, &spelling);
  if (slice_trim(text).size == 0) return value;
  json_decref(value);
  return NULL;
}

static void append(struct bytes *to, struct slice text) {
  array_append(to, text.start, text.size);
}

bool arguments_from_json(struct slice json, struct bytes *arguments) {
  json_t *value = parse_whole(json), *string = NULL;
  if (json_is_string(value)) {
    string = value;
    json = (struct slice){json_string_value(string), json_string_length(string)};
    value = parse_whole(json);
  }
  bool is_object = json_is_object(value);
  if (is_object) append(arguments, json);
  json_decref(value);
  json_decref(string);
  return is_object;
}

static bool names_type(const json_t *type, json_type sought) {
  static const char *const NAMES[] = {
      [JSON_OBJECT] = "object", [JSON_ARRAY] = "array",   [JSON_REAL] = "number",
      [JSON_TRUE] = "boolean",  [JSON_FALSE] = "boolean", [JSON_NULL] = "null",
  };
  for (size_t i = 0; i < json_array_size(type); i++)
    if (names_type(json_array_get(type, i), sought)) return true;
  const char *name = json_string_value(type);
  return name && (strcmp(name, NAMES[sought]) == 0 ||
                  (sought == JSON_REAL && strcmp(name, "integer") == 0));
}

bool tag_takes_type(const json_t *property, json_type sought) {
  const json_t *type = json_object_get(property, "type");
  if (type) return names_type(type, sought);
  const json_t *choices = json_object_get(property, "anyOf");
  if (!choices) choices = json_object_get(property, "oneOf");
  for (size_t i = 0; i < json_array_size(choices); i++)
    if (tag_takes_type(json_array_get(choices, i), sought)) return true;
  const json_t *example = json_array_get(json_object_get(property, "enum"), 0);
  return property && !choices && !json_is_string(example);
}

static bool append_string(struct bytes *to, struct slice text) {
  json_t *string = json_stringn(text.start, text.size);
  char *quoted = json_dumps(string, JSON_ENCODE_ANY);
  if (quoted) append(to, slice_of(quoted));
  free(quoted);
  json_decref(string);
  return string != NULL;
}

// Gives the JSON that `text` spells, unless it is to be a string.
static bool is_typed(struct slice text, const json_t *property, struct slice *json) {
  // The template shows these as Python prints them, so the model has learnt that too.
  static const char *const WORDS[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
  *json = slice_trim(text);
  for (size_t i = 0; i < COUNT_OF(WORDS); i++)
    if (slice_is(*json, WORDS[i][0])) *json = slice_of(WORDS[i][1]);
  json_t *value = parse_whole(*json);
  bool is_taken = value && !json_is_string(value) && tag_takes_type(property, json_typeof(value));
  json_decref(value);
  return is_taken;
}

bool tag_is_string(const json_t *property, const char *text, size_t size) {
  struct slice json;
  return !is_typed((struct slice){text, size}, property, &json);
}

static bool append_value(struct bytes *to, struct slice text, const json_t *property) {
  struct slice json;
  if (!is_typed(text, property, &json)) return append_string(to, text);
  append(to, json);
  return true;
}

// A value ends at the first closing tag that another parameter follows, or nothing.
static bool take_value(struct slice *tags, struct slice *value) {
  *value = *tags;
  do {
    slice_take(tags, slice_find(*tags, "</parameter>"));
    value->size = (size_t)(tags->start - value->start);
    if (!slice_accept(tags, "</parameter>")) return false;
    slice_skip_space(tags);
  } while (tags->size && !slice_starts_with(*tags, "<parameter="));
  // Such a line means that the model has left out a closing tag.
  if (slice_has(*value, "\n<parameter=") || slice_has(*value, "\n<function=")) return false;
  if (slice_starts_with(*value, "\n")) slice_take(value, 1);
  if (value->size && value->start[value->size - 1] == '\n') value->size--;
  return true;
}

static bool take_parameter(struct slice *tags, const json_t *properties, struct bytes *arguments) {
  struct slice key = slice_take(tags, slice_find(*tags, ">")), value;
  if (slice_has(key, "\n") || !slice_accept(tags, ">") || !take_value(tags, &value)) return false;
  if (!append_string(arguments, key)) return false;
  append(arguments, slice_of(": "));
  char *name = string_format("%.*s", (int)key.size, key.start);
  const json_t *property = json_object_get(properties, name);
  free(name);
  return append_value(arguments, value, property);
}

bool arguments_from_tags(struct slice tags, const json_t *schema, struct bytes *arguments) {
  struct bytes json = {0};
  array_push(&json, '{');
  bool is_read = true;
  while (is_read && slice_accept(&tags, "<parameter=")) {
    if (json.count > 1) append(&json, slice_of(", "));
    is_read = take_parameter(&tags, json_object_get(schema, "properties"), &json);
  }
  array_push(&json, '}');
  // What jansson cannot read back, such as a NUL in a key, could not be sent again as history.
  is_read = is_read && tags.size == 0 &&
            arguments_from_json((struct slice){json.items, json.count}, arguments);
  array_free(&json);
  return is_read;
}
