// A grammar can offer branches, but cannot see that only one fits. So each must be kept clear of
// its rivals by something plain: a type, a listed value, or a member that is there or is not.
#include "worker/grammar/schema/writer.h"

static unsigned possible_types(struct document *document, const struct shape *shape) {
  struct listing listing = shape_listing(shape);
  unsigned listed = listing.part ? 0 : TYPE_ANY;
  for (size_t i = 0; i < listing.count; i++) listed |= type_of(listing_value(listing, i));
  document_spend(document, listing.count);
  return listed & shape_types(shape);
}

// By their types and listed values alone.
static bool are_apart(struct document *document, const struct shape *own, unsigned own_types,
                      const struct shape *rival) {
  if (!(own_types & possible_types(document, rival))) return true;
  struct listing listing = shape_listing(own);
  for (size_t i = 0; i < listing.count; i++)
    if (shape_lists(document, rival, listing_value(listing, i), true)) return false;
  return listing.part != NULL;
}

static bool is_telling(struct document *document, const struct shape *own,
                       const struct shape *rival, const char *name) {
  struct shape its = shape_of_property(document, rival, name);
  if (!its.count) return false;
  struct shape ours = shape_of_property(document, own, name);
  return are_apart(document, &ours, shape_types(&ours), &its);
}

// A property of `own` that would not fit the rival, among the required or among the others.
static const char *find_telling(struct document *document, const struct shape *own,
                                const struct shape *rival, bool is_required) {
  for (size_t i = 0; i < own->count; i++) {
    const char *name;
    json_t *schema;
    json_object_foreach(json_object_get(own->parts[i], "properties"), name, schema) {
      if (!document_spend(document, 1)) return NULL;
      if (!json_is_false(schema) && shape_requires(document, own, name) == is_required &&
          is_telling(document, own, rival, name))
        return name;
    }
  }
  return NULL;
}

static bool names_property(const struct shape *shape, const char *name) {
  for (size_t i = 0; i < shape->count; i++)
    if (json_object_get(json_object_get(shape->parts[i], "properties"), name)) return true;
  return false;
}

// A member that the rival needs and `own` does not, among those that it names or among the others.
static const char *find_dispensable(struct document *document, const struct shape *own,
                                    const struct shape *rival, bool is_named) {
  for (size_t i = 0; i < rival->count; i++) {
    const json_t *required = json_object_get(rival->parts[i], "required");
    for (size_t j = 0; j < json_array_size(required) && document_spend(document, own->count); j++) {
      const char *name = json_string_value(json_array_get(required, j));
      if (names_property(own, name) == is_named && !shape_requires(document, own, name))
        return name;
    }
  }
  return NULL;
}

// The ways that lose the fewest values come first.
static bool exclude_rival(struct writer *writer, struct shape *own, const struct shape *rival) {
  struct document *document = writer->document;
  unsigned types = writer_types(own);
  if (are_apart(document, own, types, rival)) return true;
  if ((types & shape_types(rival)) != TYPE_OBJECT) return false;
  if (find_telling(document, own, rival, true)) return true;
  const char *absent = find_dispensable(document, own, rival, false);
  if (absent && !shape_find(own, "additionalProperties") && shape_find(own, "properties") &&
      !shape_listing(own).part)
    return true; // It is never written.
  const char *present = absent ? NULL : find_telling(document, own, rival, false);
  if (!present && !absent) absent = find_dispensable(document, own, rival, true);
  if (present) writer_narrow(writer, own, json_pack("{s[s]}", "required", present));
  if (absent) writer_narrow(writer, own, json_pack("{s{sb}}", "properties", absent, false));
  return present || absent;
}

void writer_exclude_rivals(struct writer *writer, struct shape *shape, const json_t *part,
                           size_t branch) {
  const json_t *branches = json_object_get(part, "oneOf");
  for (size_t i = 0; i < json_array_size(branches) && document_spend(writer->document, 1); i++) {
    struct shape rival = {0};
    shape_add(writer->document, &rival, json_array_get(branches, i));
    if (i != branch && document_spend(writer->document, 0) &&
        !exclude_rival(writer, shape, &rival) && document_spend(writer->document, 0))
      document_refuse(writer->document, part, "oneOf",
                      "a value of branch %zu might fit branch %zu too; use anyOf, or give each "
                      "branch a property with a const of its own",
                      branch, i);
  }
}
