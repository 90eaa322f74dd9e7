#include "worker/grammar/schema/shape.h"

#include <math.h>

#include "worker/base/numbers.h"
#include "worker/grammar/regular/regex.h"

enum { LOOKUP_STEPS = 4 };

unsigned types_named(const json_t *type) {
  static const struct {
    const char *name;
    unsigned types;
  } NAMES[TYPE_NAME_COUNT] = {{"null", TYPE_NULL},       {"boolean", TYPE_BOOLEAN},
                              {"integer", TYPE_INTEGER}, {"number", TYPE_NUMBER},
                              {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
                              {"object", TYPE_OBJECT}};
  unsigned types = 0;
  for (size_t i = 0; i < json_array_size(type); i++)
    if (json_is_string(json_array_get(type, i))) types |= types_named(json_array_get(type, i));
  for (size_t i = 0; json_is_string(type) && i < COUNT_OF(NAMES); i++)
    if (strcmp(json_string_value(type), NAMES[i].name) == 0) return NAMES[i].types;
  return types;
}

unsigned type_of(const json_t *value) {
  static const unsigned TYPES[] = {
      [JSON_OBJECT] = TYPE_OBJECT,   [JSON_ARRAY] = TYPE_ARRAY,  [JSON_STRING] = TYPE_STRING,
      [JSON_INTEGER] = TYPE_INTEGER, [JSON_REAL] = TYPE_INTEGER, [JSON_TRUE] = TYPE_BOOLEAN,
      [JSON_FALSE] = TYPE_BOOLEAN,   [JSON_NULL] = TYPE_NULL};
  double number = json_real_value(value);
  return number == floor(number) ? TYPES[json_typeof(value)] : TYPE_FRACTION;
}

static bool has_part(const struct shape *shape, const json_t *schema) {
  for (size_t i = 0; i < shape->count; i++)
    if (shape->parts[i] == schema) return true;
  return false;
}

void shape_add(struct document *document, struct shape *shape, const json_t *schema) {
  if (!schema || json_is_true(schema) || has_part(shape, schema) ||
      !document_spend(document, LOOKUP_STEPS) || !document_check_keywords(document, schema))
    return;
  if (shape->count == SHAPE_MAX_PARTS) {
    document_refuse(document, schema, "the schema",
                    "it is over the limit of %d that apply to one value", SHAPE_MAX_PARTS);
    return;
  }
  shape->parts[shape->count++] = schema;
  shape_add(document, shape, document_follow(document, schema));
  const json_t *all = json_object_get(schema, "allOf");
  for (size_t i = 0; i < json_array_size(all); i++)
    shape_add(document, shape, json_array_get(all, i));
}

const json_t *shape_find(const struct shape *shape, const char *keyword) {
  for (size_t i = 0; i < shape->count; i++)
    if (json_object_get(shape->parts[i], keyword)) return shape->parts[i];
  return NULL;
}

unsigned shape_types(const struct shape *shape) {
  unsigned types = TYPE_ANY;
  for (size_t i = 0; i < shape->count; i++) {
    const json_t *part = shape->parts[i], *type = json_object_get(part, "type");
    if (type) types &= types_named(type);
    if (json_is_false(part) || json_object_get(part, "not")) types = 0;
  }
  return types;
}

struct counts shape_counts(const struct shape *shape, const char *min_keyword,
                           const char *max_keyword) {
  double min = 0, max = UNBOUNDED;
  for (size_t i = 0; i < shape->count; i++) {
    const json_t *most = json_object_get(shape->parts[i], max_keyword);
    min = fmax(min, json_number_value(json_object_get(shape->parts[i], min_keyword)));
    if (most) max = fmin(max, json_number_value(most));
  }
  return (struct counts){(int32_t)fmin(min, UNBOUNDED - 1), (int32_t)max};
}

struct listing shape_listing(const struct shape *shape) {
  const json_t *part = shape_find(shape, "const");
  if (part) return (struct listing){part, 1};
  part = shape_find(shape, "enum");
  return (struct listing){part, json_array_size(json_object_get(part, "enum"))};
}

const json_t *listing_value(struct listing listing, size_t index) {
  const json_t *only = json_object_get(listing.part, "const");
  return only ? only : json_array_get(json_object_get(listing.part, "enum"), index);
}

static bool is_same(const json_t *left, const json_t *right, bool is_lenient) {
  if (left == right) return true;
  if (json_typeof(left) != json_typeof(right))
    return json_is_number(left) && json_is_number(right) &&
           json_number_value(left) == json_number_value(right);
  return (is_lenient && (json_is_array(left) || json_is_object(left))) || json_equal(left, right);
}

bool shape_lists(struct document *document, const struct shape *shape, const json_t *value,
                 bool is_lenient) {
  bool is_allowed = shape_types(shape) & type_of(value);
  for (size_t i = 0; is_allowed && i < shape->count; i++) {
    const json_t *only = json_object_get(shape->parts[i], "const");
    const json_t *list = json_object_get(shape->parts[i], "enum");
    size_t at = 0, count = json_array_size(list);
    while (at < count && !is_same(json_array_get(list, at), value, is_lenient)) at++;
    is_allowed = document_spend(document, 2 * LOOKUP_STEPS + at) && (!list || at < count) &&
                 (!only || is_same(only, value, is_lenient));
  }
  return is_allowed;
}

bool shape_requires(struct document *document, const struct shape *shape, const char *name) {
  for (size_t i = 0; i < shape->count; i++) {
    const json_t *names = json_object_get(shape->parts[i], "required");
    if (!document_spend(document, 1 + json_array_size(names) / 2)) break;
    for (size_t j = 0; j < json_array_size(names); j++)
      if (strcmp(json_string_value(json_array_get(names, j)), name) == 0) return true;
  }
  return false;
}

// Adds the schemas of the part's patternProperties that apply to `name`; to NULL, all do.
static bool add_by_patterns(struct document *document, struct shape *property, const json_t *part,
                            const char *name) {
  struct terms *terms = &document->rules->terms;
  bool has_added = false;
  const char *pattern;
  json_t *schema;
  json_object_foreach(json_object_get(part, "patternProperties"), pattern, schema) {
    term_t names;
    struct error error;
    if (!document_spend(document, strlen(pattern) + LOOKUP_STEPS)) break;
    if (!regex_read(terms, pattern, strlen(pattern), REGEX_ANYWHERE, &names, &error))
      return document_refuse(document, part, "patternProperties", "%s", error.message);
    if (name && !term_matches(terms, names, name, strlen(name))) continue;
    shape_add(document, property, schema);
    has_added = true;
  }
  return has_added;
}

struct shape shape_of_property(struct document *document, const struct shape *shape,
                               const char *name) {
  struct shape property = {0};
  for (size_t i = 0; i < shape->count && document_spend(document, LOOKUP_STEPS); i++) {
    const json_t *part = shape->parts[i];
    const json_t *own = name ? json_object_get(json_object_get(part, "properties"), name) : NULL;
    shape_add(document, &property, own);
    if (!add_by_patterns(document, &property, part, name) && !own)
      shape_add(document, &property, json_object_get(part, "additionalProperties"));
  }
  return property;
}

struct shape shape_of_item(struct document *document, const struct shape *shape, size_t index) {
  struct shape item = {0};
  for (size_t i = 0; i < shape->count && document_spend(document, LOOKUP_STEPS); i++) {
    const json_t *part = shape->parts[i], *items = json_object_get(part, "items");
    const json_t *own = json_array_get(json_object_get(part, "prefixItems"), index);
    shape_add(document, &item, own);
    if (json_is_array(items)) // The older drafts' form.
      shape_add(document, &item,
                index < json_array_size(items) ? json_array_get(items, index)
                                               : json_object_get(part, "additionalItems"));
    else if (!own)
      shape_add(document, &item, items);
  }
  return item;
}

size_t shape_prefix_count(const struct shape *shape) {
  size_t count = 0;
  for (size_t i = 0; i < shape->count; i++) {
    count = MAX(count, json_array_size(json_object_get(shape->parts[i], "prefixItems")));
    count = MAX(count, json_array_size(json_object_get(shape->parts[i], "items")));
  }
  return count;
}
