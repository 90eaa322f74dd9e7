// Every keyword by which a draft from 3 to 2020-12 can make a value invalid. The standard has all
// others ignored, as annotations.
#include <assert.h>
#include <math.h>

#include "worker/base/numbers.h"
#include "worker/grammar/schema/document.h"
#include "worker/grammar/schema/shape.h"
#include "worker/grammar/source.h"

// Each returns what is wrong with a keyword's value, or NULL.

static const char *a_schema(const json_t *value) {
  return json_is_object(value) || json_is_boolean(value) ? NULL : "it must be a schema";
}

static bool all_pass(const json_t *list, const char *(*check)(const json_t *)) {
  for (size_t i = 0; i < json_array_size(list); i++)
    if (check(json_array_get(list, i))) return false;
  return json_is_array(list);
}

static const char *schemas(const json_t *value) {
  return all_pass(value, a_schema) ? NULL : "it must be a list of schemas";
}

static const char *one_or_more_schemas(const json_t *value) {
  return json_is_array(value) ? schemas(value) : a_schema(value);
}

static const char *named_schemas(const json_t *value) {
  const char *key, *fault = "it must be an object of schemas";
  json_t *member;
  json_object_foreach((json_t *)value, key, member) {
    if (a_schema(member)) return fault;
  }
  return json_is_object(value) ? NULL : fault;
}

static const char *a_string(const json_t *value) {
  return json_is_string(value) ? NULL : "it must be a string";
}

static const char *a_name(const json_t *value) {
  return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value)
             ? NULL
             : "it must be a string with no NUL";
}

static const char *names(const json_t *value) {
  return all_pass(value, a_name) ? NULL : "it must be a list of names";
}

static const char *a_type(const json_t *value) {
  return json_is_string(value) && types_named(value)
             ? NULL
             : "it must name a type of JSON, or be a list of such names";
}

static const char *types(const json_t *value) {
  return json_array_size(value) <= TYPE_NAME_COUNT && all_pass(value, a_type) ? NULL
                                                                              : a_type(value);
}

static const char *a_number(const json_t *value) {
  return json_is_number(value) ? NULL : "it must be a number";
}

static const char *a_number_or_flag(const json_t *value) {
  return json_is_boolean(value) ? NULL : a_number(value);
}

static const char *a_count(const json_t *value) {
  double count = json_number_value(value);
  return json_is_number(value) && count >= 0 && count == floor(count)
             ? NULL
             : "it must be a whole number, and not negative";
}

static const char *a_divisor(const json_t *value) {
  return !a_count(value) && json_number_value(value) >= 1 && json_number_value(value) <= INT32_MAX
             ? NULL
             : "Lockstep enforces only a positive whole number of 31 bits";
}

static const char *values(const json_t *value) {
  static_assert(MAX_ENUM_VALUES == 1000, "the message names it");
  if (json_array_size(value) > MAX_ENUM_VALUES) return "it is over the limit of 1000 values";
  return json_is_array(value) ? NULL : "it must be a list";
}

static const char *anything(const json_t *value) {
  (void)value;
  return NULL;
}

static const char *unenforced(const json_t *value) {
  (void)value;
  return "Lockstep cannot enforce this keyword";
}

static const char *only_false(const json_t *value) {
  return json_is_false(value) ? NULL : unenforced(value);
}

static const char *only_empty(const json_t *value) {
  bool is_empty = json_is_true(value) || (json_is_object(value) && !json_object_size(value));
  return is_empty ? NULL : unenforced(value);
}

static const struct keyword {
  const char *name;
  const char *(*check)(const json_t *value);
  bool only_combines;
} KEYWORDS[] = {
    {"type", .check = types},
    {"enum", .check = values},
    {"const", .check = anything},
    {"$ref", a_name, .only_combines = true},
    {"allOf", schemas, .only_combines = true},
    {"anyOf", schemas, .only_combines = true},
    {"oneOf", schemas, .only_combines = true},
    {"not", .check = only_empty},

    {"properties", .check = named_schemas},
    {"required", .check = names},
    {"additionalProperties", .check = a_schema},
    {"propertyNames", .check = a_schema},
    {"minProperties", .check = a_count},
    {"maxProperties", .check = a_count},
    {"patternProperties", .check = named_schemas},

    {"items", .check = one_or_more_schemas},
    {"prefixItems", .check = schemas},
    {"additionalItems", .check = a_schema},
    {"minItems", .check = a_count},
    {"maxItems", .check = a_count},
    {"uniqueItems", .check = only_false},

    {"minLength", .check = a_count},
    {"maxLength", .check = a_count},
    {"pattern", .check = a_string},
    {"format", .check = a_name},

    {"minimum", .check = a_number},
    {"maximum", .check = a_number},
    {"exclusiveMinimum", .check = a_number_or_flag},
    {"exclusiveMaximum", .check = a_number_or_flag},
    {"multipleOf", .check = a_divisor},

    {"if", .check = unenforced},
    {"contains", .check = unenforced},
    {"dependencies", .check = only_empty},
    {"dependentRequired", .check = only_empty},
    {"dependentSchemas", .check = only_empty},
    {"unevaluatedItems", .check = only_empty},
    {"unevaluatedProperties", .check = only_empty},
    {"$dynamicRef", .check = unenforced},
    {"$recursiveRef", .check = unenforced},
    {"disallow", .check = unenforced},
    {"divisibleBy", .check = unenforced},
    {"extends", .check = unenforced},
};

static const struct keyword *find_keyword(const char *name) {
  for (const struct keyword *keyword = KEYWORDS; keyword < KEYWORDS + COUNT_OF(KEYWORDS); keyword++)
    if (*name == *keyword->name && strcmp(name, keyword->name) == 0) return keyword;
  return NULL;
}

bool document_check_keywords(struct document *document, const json_t *schema) {
  const char *name;
  json_t *value;
  json_object_foreach((json_t *)schema, name, value) {
    const struct keyword *keyword = find_keyword(name);
    const char *fault = keyword ? keyword->check(value) : NULL;
    if (fault) return document_refuse(document, schema, name, "%s", fault);
    if (!document_spend(document, 4 + json_array_size(value) + json_object_size(value)))
      return false;
  }
  return true;
}

bool schema_has_assertions(const json_t *schema) {
  const char *name;
  json_t *value;
  json_object_foreach((json_t *)schema, name, value) {
    const struct keyword *keyword = find_keyword(name);
    if (keyword && !keyword->only_combines) return true;
  }
  return json_is_false(schema);
}
