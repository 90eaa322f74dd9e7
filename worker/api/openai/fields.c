#include "worker/api/openai/fields.h"

#include <float.h>
#include <math.h>

json_t *field_get(const json_t *object, const char *name) {
  json_t *value = json_object_get(object, name);
  return json_is_null(value) ? NULL : value;
}

bool field_is_text(const json_t *value, const char *text) {
  return json_is_string(value) && json_string_length(value) == strlen(text) &&
         strcmp(json_string_value(value), text) == 0;
}

bool field_flag(const json_t *object, const char *name, bool *value, struct error *error) {
  const json_t *member = field_get(object, name);
  if (member) *value = json_is_true(member);
  return !member || json_is_boolean(member) ||
         error_input(error, "%s: it must be true or false", name);
}

bool field_number(const json_t *object, const char *name, float *value, struct error *error) {
  const json_t *member = field_get(object, name);
  if (member) *value = (float)fmax(fmin(json_number_value(member), FLT_MAX), -FLT_MAX);
  return !member || json_is_number(member) || error_input(error, "%s: it must be a number", name);
}

static bool is_integer_in(const json_t *value, int min, int max) {
  double number = json_number_value(value);
  return json_is_number(value) && number >= min && number <= max && number == floor(number);
}

bool field_integer(const json_t *object, const char *name, int min, int max, int *value,
                   struct error *error) {
  const json_t *member = field_get(object, name);
  if (!member) return true;
  if (!is_integer_in(member, min, max))
    return error_input(error, "%s: it must be an integer from %d to %d", name, min, max);
  *value = (int)json_number_value(member);
  return true;
}

bool field_text(const json_t *object, const char *name, struct bytes *text, struct error *error) {
  const json_t *member = field_get(object, name);
  if (!member) return true;
  if (!json_is_string(member)) return error_input(error, "%s: it must be a string", name);
  array_append(text, json_string_value(member), json_string_length(member));
  return true;
}

bool field_object(const json_t *object, const char *name, json_t **value, struct error *error) {
  json_t *member = field_get(object, name);
  if (member) *value = member;
  return !member || json_is_object(member) || error_input(error, "%s: it must be an object", name);
}

bool field_read_ids(const json_t *list, const char *name, struct token_ids *ids,
                    struct error *error) {
  if (list && !json_is_array(list))
    return error_input(error, "%s: it must be a list of token ids", name);
  for (size_t i = 0; i < json_array_size(list); i++) {
    const json_t *id = json_array_get(list, i);
    if (!is_integer_in(id, 0, INT32_MAX))
      return error_input(error, "%s: item %zu is not a token id", name, i);
    array_push(ids, (int32_t)json_number_value(id));
  }
  return true;
}

static bool is_neutral(const json_t *value, const char *neutral_json) {
  if (json_is_array(value) && !json_array_size(value)) return true;
  if (json_is_object(value) && !json_object_size(value)) return true;
  json_t *neutral = neutral_json ? json_loads(neutral_json, JSON_DECODE_ANY, NULL) : NULL;
  bool is_equal = json_is_number(value) && json_is_number(neutral)
                      ? json_number_value(value) == json_number_value(neutral)
                      : json_equal(value, neutral);
  json_decref(neutral);
  return is_equal;
}

bool fields_check_honoured(const json_t *object, const struct unhonoured *fields, size_t count,
                           struct error *error) {
  for (const struct unhonoured *field = fields; field < fields + count; field++) {
    const json_t *value = field_get(object, field->name);
    if (value && !is_neutral(value, field->neutral))
      return error_input(error, "%s: Lockstep does not support it; leave it out%s%s", field->name,
                         field->neutral ? ", or send " : "", field->neutral ? field->neutral : "");
  }
  return true;
}
