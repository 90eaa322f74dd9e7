#include "worker/chat/messages.h"

#include "worker/base/array.h"
#include "worker/base/numbers.h"
#include "worker/base/utf8.h"
#include "worker/chat/json_quota.h"

static bool is_word(const json_t *string, const char *word) {
  return json_is_string(string) && strcmp(json_string_value(string), word) == 0;
}

// NULL on error.
static json_t *find_part_text(json_t *part, struct error *error) {
  static const struct {
    const char *type, *member;
  } TYPES[] = {{"text", "text"},
               {"input_text", "text"},
               {"output_text", "text"},
               {"refusal", "refusal"},
               {"thinking", "thinking"}};
  if (json_is_string(part)) return part;
  const json_t *type = json_object_get(part, "type");
  for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
    if (!is_word(type, TYPES[i].type)) continue;
    json_t *text = json_object_get(part, TYPES[i].member);
    if (json_is_string(text)) return text;
    error_input(error, "%s must be a string", TYPES[i].member);
    return NULL;
  }
  if (json_is_string(type))
    error_input(error, "the type '%.64s' is not supported; only text is", json_string_value(type));
  else
    error_input(error, "must be an object with a type");
  utf8_repair(error->message);
  return NULL;
}

static json_t *join_parts(const json_t *parts) {
  struct bytes joined = {0};
  array_reserve(&joined, 1);
  for (size_t i = 0; i < json_array_size(parts); i++) {
    const json_t *text = json_object_get(json_array_get(parts, i), "text");
    if (i) array_push(&joined, '\n');
    array_append(&joined, json_string_value(text), json_string_length(text));
  }
  json_t *string = json_stringn_nocheck(joined.items, joined.count);
  array_free(&joined);
  return string;
}

static bool normalize_content(json_t *message, struct message_form form, struct error *error) {
  const json_t *content = json_object_get(message, "content");
  if (!content || json_is_null(content)) {
    if (!form.keeps_null) json_object_set_new(message, "content", json_string(""));
    return true;
  }
  if (json_is_string(content)) return true;
  if (!json_is_array(content))
    return error_input(error, "content must be a string, a list of parts or null");
  json_t *parts = json_array();
  for (size_t i = 0; i < json_array_size(content); i++) {
    json_t *text = find_part_text(json_array_get(content, i), error);
    if (!text) {
      json_decref(parts);
      return error_prefix(error, "content[%zu]", i);
    }
    json_array_append_new(parts, json_pack("{s:s, s:O}", "type", "text", "text", text));
  }
  json_object_set_new(message, "content", parts);
  // Templates that go through a user's parts still expect a tool's result as text.
  if (!form.takes_parts || is_word(json_object_get(message, "role"), "tool"))
    json_object_set_new(message, "content", join_parts(parts));
  return true;
}

// Text that is no JSON stays text, so that nothing which the model wrote is lost.
static bool parse_arguments(json_t *function, struct json_quota *quota, struct error *error) {
  const json_t *arguments = json_object_get(function, "arguments");
  const char *text = json_string_value(arguments);
  size_t size = json_string_length(arguments);
  json_t *parsed = NULL;
  if (!arguments || json_is_null(arguments) || (text && !size)) {
    parsed = json_object();
  } else if (text) {
    if (!json_quota_take_text(quota, text, size, error)) return false;
    parsed = json_loadb(text, size, JSON_ALLOW_NUL, NULL);
  }
  if (parsed) json_object_set_new(function, "arguments", parsed);
  return true;
}

static bool normalize_call(json_t *call, struct json_quota *quota, struct error *error) {
  json_t *function = json_object_get(call, "function");
  if (!json_is_string(json_object_get(function, "name")))
    return error_input(error, "must have a function with a name");
  function = json_copy(function);
  json_object_set_new(call, "function", function);
  return parse_arguments(function, quota, error);
}

static bool normalize_calls(json_t *message, struct json_quota *quota, struct error *error) {
  json_t *calls = json_object_get(message, "tool_calls");
  if (calls && !json_is_array(calls)) return error_input(error, "tool_calls must be a list");
  if (!json_array_size(calls)) {
    json_object_del(message, "tool_calls");
    return true;
  }
  calls = json_copy(calls);
  json_object_set_new(message, "tool_calls", calls);
  for (size_t i = 0; i < json_array_size(calls); i++) {
    json_array_set_new(calls, i, json_copy(json_array_get(calls, i)));
    if (!normalize_call(json_array_get(calls, i), quota, error))
      return error_prefix(error, "tool_calls[%zu]", i);
  }
  return true;
}

// SDKs send back a reply with null for all that it lacked, and templates only ask what is defined.
static json_t *copy_without_nulls(json_t *message) {
  json_t *copy = json_object();
  for (void *at = json_object_iter(message); at; at = json_object_iter_next(message, at))
    if (!json_is_null(json_object_iter_value(at)) || !strcmp(json_object_iter_key(at), "content"))
      json_object_set(copy, json_object_iter_key(at), json_object_iter_value(at));
  return copy;
}

static bool normalize(json_t *message, struct message_form form, struct json_quota *quota,
                      struct error *error) {
  const json_t *role = json_object_get(message, "role");
  if (!json_is_string(role)) return error_input(error, "must be an object with a role");
  if (is_word(role, "developer") && !form.knows_developer)
    json_object_set_new(message, "role", json_string("system"));
  json_t *reasoning = json_object_get(message, "reasoning");
  if (reasoning && !json_object_get(message, "reasoning_content"))
    json_object_set(message, "reasoning_content", reasoning);
  return normalize_content(message, form, error) && normalize_calls(message, quota, error);
}

json_t *messages_normalize(const json_t *messages, struct message_form form, struct error *error) {
  if (!json_array_size(messages)) {
    error_input(error, "messages must be a list of at least one message");
    return NULL;
  }
  json_t *copies = json_array();
  struct json_quota quota = {0};
  for (size_t i = 0; i < json_array_size(messages); i++) {
    json_t *message = copy_without_nulls(json_array_get(messages, i));
    json_array_append_new(copies, message);
    if (normalize(message, form, &quota, error)) continue;
    json_decref(copies);
    error_prefix(error, "messages[%zu]", i);
    return NULL;
  }
  return copies;
}
