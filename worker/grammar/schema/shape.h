// What one value must be: all the schemas that apply to it at once, by $ref, allOf and the chosen
// branches of anyOf and oneOf. So keywords beside those are enforced like any others.
#pragma once

#include "worker/grammar/schema/document.h"

enum { SHAPE_MAX_PARTS = 32, TYPE_NAME_COUNT = 7 };

enum {
  TYPE_NULL = 1,
  TYPE_BOOLEAN = 2,
  TYPE_INTEGER = 4,
  TYPE_FRACTION = 8,
  TYPE_STRING = 16,
  TYPE_ARRAY = 32,
  TYPE_OBJECT = 64,
  TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
  TYPE_ANY = 127,
};

// Of a name or a list of them; 0 for what is neither.
unsigned types_named(const json_t *type);
unsigned type_of(const json_t *value);

// A zeroed one allows anything.
struct shape {
  const json_t *parts[SHAPE_MAX_PARTS];
  size_t count;
};

// Adds a schema, unless it is NULL, with all that it includes. Checks their keywords.
void shape_add(struct document *document, struct shape *shape, const json_t *schema);

// The first part that has the keyword, or NULL.
const json_t *shape_find(const struct shape *shape, const char *keyword);

// No value of the shape has another type.
unsigned shape_types(const struct shape *shape);

// The tightest of a pair of limits such as minItems and maxItems.
struct counts {
  int32_t min, max;
};

struct counts shape_counts(const struct shape *shape, const char *min_keyword,
                           const char *max_keyword);

// The values that a part lists, by const or enum. Where none does, the count is 0 and `part` NULL.
struct listing {
  const json_t *part;
  size_t count;
};

struct listing shape_listing(const struct shape *shape);
const json_t *listing_value(struct listing listing, size_t index);

// Whether the types and the listed values allow this one. With `is_lenient`, lists and objects that
// only may be equal, as [1] and [1.0] are, count as that.
bool shape_lists(struct document *document, const struct shape *shape, const json_t *value,
                 bool is_lenient);

bool shape_requires(struct document *document, const struct shape *shape, const char *name);
struct shape shape_of_property(struct document *document, const struct shape *shape,
                               const char *name); // NULL: one that no part names.
struct shape shape_of_item(struct document *document, const struct shape *shape, size_t index);
// How many items have a schema for their position.
size_t shape_prefix_count(const struct shape *shape);
