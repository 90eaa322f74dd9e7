#include "worker/grammar/schema/document.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "worker/base/utf8.h"
#include "worker/grammar/source.h"

enum { VALUE_BYTES = 2, SHOWN_PATH_BYTES = 400 };

// Gives the JSON pointer from `value` to `sought`, if that is inside it.
static bool find_path(const json_t *value, const json_t *sought, struct bytes *path) {
  if (value == sought) return true;
  size_t start = path->count;
  const char *key;
  json_t *member;
  json_object_foreach((json_t *)value, key, member) {
    array_push(path, '/');
    for (const char *at = key; *at; at++)
      if (*at == '~' || *at == '/')
        array_append(path, *at == '~' ? "~0" : "~1", 2);
      else
        array_push(path, *at);
    if (find_path(member, sought, path)) return true;
    path->count = start;
  }
  for (size_t i = 0; i < json_array_size(value); i++) {
    char index[24];
    array_append(path, index, (size_t)snprintf(index, sizeof index, "/%zu", i));
    if (find_path(json_array_get(value, i), sought, path)) return true;
    path->count = start;
  }
  return false;
}

bool document_refuse(struct document *document, const json_t *schema, const char *keyword,
                     const char *format, ...) {
  if (document->has_failed) return false;
  document->has_failed = true;
  char why[ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(why, sizeof why, format, arguments);
  va_end(arguments);
  struct bytes path = {0};
  array_push(&path, '#');
  find_path(document->root, schema, &path);
  if (path.count > SHOWN_PATH_BYTES) path.count = utf8_valid_bytes(path.items, SHOWN_PATH_BYTES);
  error_input(document->error, "%s at %.*s: %s", keyword, (int)path.count, path.items, why);
  array_free(&path);
  return false;
}

bool document_spend(struct document *document, size_t steps) {
  return rules_spend(document->rules, steps) && !document->has_failed;
}

struct survey {
  size_t bytes, deepest;
  const char *id_keyword;
  const json_t *rebased; // It has a $ref that starts from an inner id, and not from the root.
};

static bool is_within_limits(const struct survey *survey) {
  return survey->bytes <= MAX_SCHEMA_BYTES && survey->deepest <= MAX_SCHEMA_DEPTH;
}

static void survey_value(struct survey *survey, const json_t *value, size_t depth,
                         bool is_rebased) {
  survey->bytes += VALUE_BYTES + json_string_length(value);
  if (!json_is_object(value) && !json_is_array(value)) return;
  if (depth > survey->deepest) survey->deepest = depth;
  const char *key, *id = json_string_value(json_object_get(value, survey->id_keyword));
  is_rebased = is_rebased || (depth > 1 && id && *id && *id != '#');
  if (is_rebased && json_is_string(json_object_get(value, "$ref"))) survey->rebased = value;
  json_t *member;
  json_object_foreach((json_t *)value, key, member) {
    survey->bytes += strlen(key);
    if (!is_within_limits(survey)) return;
    survey_value(survey, member, depth + 1, is_rebased);
  }
  for (size_t i = 0; i < json_array_size(value) && is_within_limits(survey); i++)
    survey_value(survey, json_array_get(value, i), depth + 1, is_rebased);
}

bool document_open(struct document *document, const json_t *root, struct rules *rules,
                   struct error *error) {
  *document = (struct document){.root = root, .rules = rules, .error = error};
  const char *draft = json_string_value(json_object_get(root, "$schema"));
  struct survey survey = {.id_keyword = draft && strstr(draft, "draft-04") ? "id" : "$id"};
  survey_value(&survey, root, 1, false);
  if (survey.bytes > MAX_SCHEMA_BYTES)
    return error_input(error, "the schema is over the limit of %d bytes", MAX_SCHEMA_BYTES);
  if (survey.deepest > MAX_SCHEMA_DEPTH)
    return error_input(error, "the schema is over the limit of %d levels of nesting",
                       MAX_SCHEMA_DEPTH);
  if (!json_is_object(root) && !json_is_boolean(root))
    return error_input(error, "a schema must be an object");
  if (survey.rebased)
    return document_refuse(document, survey.rebased, "$ref",
                           "Lockstep cannot follow one under an inner %s", survey.id_keyword);
  rules_spend(rules, survey.bytes / VALUE_BYTES);
  return true;
}

// Takes one step of a JSON pointer in a URI off `at`, which is at its slash.
static const json_t *step_into(const json_t *value, const char **at) {
  struct bytes key = {0};
  for (const char *next = *at + 1; *(*at = next) && *next != '/';) {
    bool is_coded = *next == '%' && isxdigit((uint8_t)next[1]) && isxdigit((uint8_t)next[2]);
    bool is_escaped = *next == '~' && (next[1] == '0' || next[1] == '1');
    if (is_coded)
      array_push(&key, (char)strtol((char[]){next[1], next[2], '\0'}, NULL, 16));
    else
      array_push(&key, is_escaped ? "~/"[next[1] - '0'] : *next);
    next += is_coded ? 3 : is_escaped ? 2 : 1;
  }
  array_push(&key, '\0');
  char *end;
  size_t index = strtoul(key.items, &end, 10);
  bool is_index = json_is_array(value) && isdigit((uint8_t)*key.items) && !*end;
  value = is_index ? json_array_get(value, index) : json_object_get(value, key.items);
  array_free(&key);
  return value;
}

const json_t *document_follow(struct document *document, const json_t *schema) {
  const char *at = json_string_value(json_object_get(schema, "$ref"));
  if (!at || !document_spend(document, strlen(at))) return NULL;
  const json_t *target = *at++ == '#' ? document->root : NULL;
  while (target && *at) target = *at == '/' ? step_into(target, &at) : NULL;
  if (json_is_object(target) || json_is_boolean(target)) return target;
  document_refuse(document, schema, "$ref",
                  "it must point to a schema in this document, as #/$defs/NAME does");
  return NULL;
}
