// Until a text tells two branches apart, the matcher follows both, and a mask's time grows with the
// square of their number. Masks are made between steps, so one request could hold up all others.
#include "worker/grammar/schema/writer.h"
#include "worker/grammar/source.h"

// The name of the member that every object of the shape starts with, or NULL.
static const char *first_member(struct document *document, const struct shape *shape) {
  json_t *properties = json_object_get(shape_find(shape, "properties"), "properties");
  const char *name = json_object_iter_key(json_object_iter(properties));
  return name && shape_requires(document, shape, name) ? name : NULL;
}

// Whether an earlier branch of the union `id` starts as this one does.
static bool has_lookalike(struct writer *writer, const struct shape *shape, rule_t id) {
  unsigned types = shape_listing(shape).part ? 0 : writer_types(shape);
  rule_t seen;
  bool has_one = false;
  for (unsigned type = TYPE_STRING; type <= TYPE_ARRAY; type *= 2)
    has_one |= types & type && !rules_claim(writer->rules, &seen, "start %d %u", id, type);
  if (!(types & TYPE_OBJECT)) return has_one;
  const char *name = first_member(writer->document, shape);
  struct shape member = name ? shape_of_property(writer->document, shape, name) : (struct shape){0};
  struct listing listing = shape_listing(&member);
  char *value = listing.count == 1 ? json_dumps(listing_value(listing, 0), JSON_ENCODE_ANY) : NULL;
  has_one |= !rules_claim(writer->rules, &seen, "start %d {%s %s", id, name ? name : "",
                          value ? value : "");
  free(value);
  return has_one;
}

void writer_count_lookalike(struct writer *writer, const struct task *branch, rule_t id,
                            const json_t *part) {
  rule_t counted;
  if (has_lookalike(writer, &branch->shape, id) &&
      rules_claim(writer->rules, &counted, "lookalike %d", branch->rule) &&
      ++writer->lookalike_count > MAX_LOOKALIKES)
    document_refuse(writer->document, part, json_object_get(part, "anyOf") ? "anyOf" : "oneOf",
                    "the schema is over the limit of %d branches that start as another does; give "
                    "each a first property with a const of its own",
                    MAX_LOOKALIKES);
}
