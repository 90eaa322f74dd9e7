// An object has its named members in the schema's order, and then others if the schema invites
// them.
#include <utf8proc.h>

#include "worker/grammar/regular/automaton.h"
#include "worker/grammar/regular/regex.h"
#include "worker/grammar/schema/scalars.h"
#include "worker/grammar/schema/writer.h"
#include "worker/grammar/source.h"

enum { STEPS_PER_NAME = 8, OPTIONAL_MEMBERS_PER_COST = 8 };

struct object {
  struct writer *writer;
  const struct task *task;
  json_t *names;     // Each with whether it is required.
  struct shape keys; // By propertyNames.
  size_t required_count;
};

static void gather_names(struct object *object) {
  const struct shape *shape = &object->task->shape;
  struct document *document = object->writer->document;
  for (size_t i = 0; i < shape->count; i++) {
    const char *name;
    json_t *schema;
    json_object_foreach(json_object_get(shape->parts[i], "properties"), name, schema) {
      if (!document_spend(document, STEPS_PER_NAME)) return;
      json_object_set(object->names, name, json_false());
    }
    shape_add(document, &object->keys, json_object_get(shape->parts[i], "propertyNames"));
  }
  for (size_t i = 0; i < shape->count; i++) {
    const json_t *required = json_object_get(shape->parts[i], "required");
    for (size_t j = 0; j < json_array_size(required) && document_spend(document, STEPS_PER_NAME);
         j++) {
      const char *name = json_string_value(json_array_get(required, j));
      object->required_count += !json_is_true(json_object_get(object->names, name));
      json_object_set(object->names, name, json_true());
    }
  }
}

static bool has_patterns(const struct shape *shape) {
  return shape_find(shape, "patternProperties");
}

// Each other member fits the schemas of all patterns, so one that its name matches is enough.
static void narrow_to_patterns(const struct object *object, struct shape *keys) {
  const struct shape *shape = &object->task->shape;
  for (size_t i = 0; i < shape->count; i++) {
    json_t *patterns = json_object_get(shape->parts[i], "patternProperties");
    const char *first = json_object_iter_key(json_object_iter(patterns));
    if (first) writer_narrow(object->writer, keys, json_pack("{ss}", "pattern", first));
  }
}

// Where a schema has properties and is silent on others, a reader expects none.
static bool has_other_members(const struct object *object) {
  const struct shape *shape = &object->task->shape;
  if ((object->keys.count || has_patterns(shape)) && json_object_size(object->names)) return false;
  if (!shape_find(shape, "additionalProperties") && shape_find(shape, "properties")) return false;
  struct shape other = shape_of_property(object->writer->document, shape, NULL);
  return shape_types(&other) != 0;
}

static bool is_allowed_key(const struct object *object, const char *name) {
  struct document *document = object->writer->document;
  const json_t *part = shape_find(&object->keys, "anyOf");
  if (part || (part = shape_find(&object->keys, "oneOf")))
    return document_refuse(document, part, "propertyNames",
                           "Lockstep cannot enforce its branches beside named properties");
  struct sieve sieve = sieve_of(document, &object->keys);
  json_t *key = json_string(name);
  bool is_allowed = sieve_passes(document, &sieve, key);
  json_decref(key);
  return is_allowed;
}

static rule_t write_value(const struct object *object, const char *name) {
  struct writer *writer = object->writer;
  struct shape value = shape_of_property(writer->document, &object->task->shape, name);
  if (object->task->form.kind == FORM_JSON) return writer_rule_of(writer, &value, AS_JSON);
  const json_t *properties = json_object_get(writer->document->root, "properties");
  struct form form = {FORM_IN_TAG, name ? json_object_get(properties, name) : NULL};
  return writer_rule_of(writer, &value, form);
}

static void add_named_member(const struct object *object, rule_t rule, const char *name,
                             rule_t after) {
  struct writer *writer = object->writer;
  struct rules *rules = writer->rules;
  if (object->keys.count && !is_allowed_key(object, name)) return;
  rule_t value = write_value(object, name);
  if (object->task->form.kind == FORM_JSON) {
    json_t *key = json_string(name);
    char *text = json_dumps(key, JSON_ENCODE_ANY);
    rules_add(rules, rule, "%s \":\" @%d @%d @%d", rules_quote(rules, text), writer->space, value,
              after);
    free(text);
    json_decref(key);
  } else if (!strpbrk(name, ">\n" GRAMMAR_END)) {
    rules_add(rules, rule, "\"<parameter=\" %s \">\\n\" @%d @%d", rules_quote(rules, name), value,
              after);
  }
}

// To tell them from the named ones by more than two characters would cost a wide state for each.
static term_t unlike_names(const struct object *object) {
  struct terms *terms = &object->writer->rules->terms;
  term_t alike = TERM_NOTHING;
  const char *name;
  json_t *is_required;
  json_object_foreach(object->names, name, is_required) {
    size_t size = 0;
    for (int i = 0; i < 2 && name[size]; i++)
      size += (size_t)utf8proc_utf8class[(uint8_t)name[size]];
    term_t start = term_text(terms, name, size);
    alike = term_or(terms, alike, name[size] ? term_then(terms, start, TERM_ANYTHING) : start);
  }
  return term_without(terms, regex_term(terms, "[\\w$@-](\\w[\\s\\S]*)?"), alike);
}

static void add_other_member(const struct object *object, rule_t rule, rule_t after) {
  struct writer *writer = object->writer;
  struct rules *rules = writer->rules;
  rule_t value = write_value(object, NULL);
  if (object->task->form.kind == FORM_TAGS) {
    rules_add(rules, rule, "\"<parameter=\" [a-zA-Z_] [a-zA-Z0-9_]* \">\\n\" @%d @%d", value,
              after);
    return;
  }
  rule_t key = rules_new(rules);
  if (json_object_size(object->names)) {
    rules_add(rules, key, "\"\\\"\" @%d",
              automaton_write(rules, unlike_names(object), SETTING_STRING));
  } else {
    struct shape keys = object->keys;
    writer_narrow(writer, &keys, json_pack("{ss}", "type", "string"));
    narrow_to_patterns(object, &keys);
    rules_add(rules, key, "@%d", writer_rule_of(writer, &keys, AS_JSON));
  }
  rules_add(rules, rule, "@%d \":\" @%d @%d @%d", key, writer->space, value, after);
}

// What may follow a member: one of `next`, or perhaps the end.
static rule_t write_after(const struct object *object, rule_t next, bool may_end) {
  struct rules *rules = object->writer->rules;
  rule_t after = rules_new(rules), gap = object->writer->key_gap;
  if (object->task->form.kind == FORM_TAGS) {
    rules_add(rules, after, "@%d", next);
    if (may_end) rules_add(rules, after, "\"\"");
  } else {
    rules_add(rules, after, "\",\" @%d @%d", gap, next);
    if (may_end) rules_add(rules, after, "@%d \"}\"", gap);
  }
  return after;
}

// Other members could repeat a key, so they cannot be counted on to make up a minimum above one.
static bool check_counts(const struct object *object, struct counts counts) {
  const struct shape *shape = &object->task->shape;
  if (counts.min > 1 && (size_t)counts.min > object->required_count)
    return document_refuse(object->writer->document, shape_find(shape, "minProperties"),
                           "minProperties", "Lockstep enforces only 1, or as many as are required");
  return (size_t)counts.max >= json_object_size(object->names) ||
         document_refuse(object->writer->document, shape_find(shape, "maxProperties"),
                         "maxProperties", "Lockstep cannot enforce fewer than are named");
}

// Returns the rule for the first of at most `room` others, and the rest of the object.
static rule_t write_other_members(const struct object *object, int32_t room) {
  struct rules *rules = object->writer->rules;
  bool is_tags = object->task->form.kind == FORM_TAGS;
  if (!has_other_members(object) ||
      (is_tags && (json_object_size(object->names) || object->keys.count ||
                   has_patterns(&object->task->shape))))
    return RULE_NOTHING;
  rule_t next = room == UNBOUNDED ? rules_new(rules) : RULE_NOTHING;
  if (room == UNBOUNDED) add_other_member(object, next, write_after(object, next, true));
  for (int32_t i = 0; room != UNBOUNDED && i < room && rules_spend(rules, 1); i++) {
    rule_t after = write_after(object, next, true);
    add_other_member(object, next = rules_new(rules), after);
  }
  return next;
}

static void add_members(const struct object *object, struct counts counts) {
  struct rules *rules = object->writer->rules;
  struct ARRAY_OF(const char *) names = {0};
  const char *name;
  json_t *is_required;
  json_object_foreach(object->names, name, is_required) array_push(&names, name);
  rule_t next = write_other_members(
      object, counts.max == UNBOUNDED ? UNBOUNDED : counts.max - (int32_t)names.count);
  bool may_end = true;
  for (size_t i = names.count, optional = 0; i-- && document_spend(object->writer->document, 1);) {
    rule_t member = rules_new(rules);
    add_named_member(object, member, names.items[i], write_after(object, next, may_end));
    optional = json_is_true(json_object_get(object->names, names.items[i])) ? 0 : optional + 1;
    if (optional) rules_add(rules, member, "@%d", next);
    rules->cost += (int64_t)optional / OPTIONAL_MEMBERS_PER_COST; // Any of them may come next.
    may_end = may_end && optional;
    next = member;
  }
  array_free(&names);
  rule_t rule = object->task->rule, gap = object->writer->key_gap;
  if (object->task->form.kind == FORM_TAGS) {
    rules_add(rules, rule, "@%d", next);
    if (may_end && !counts.min) rules_add(rules, rule, "\"\"");
  } else {
    rules_add(rules, rule, "\"{\" @%d @%d", gap, next);
    if (may_end && !counts.min) rules_add(rules, rule, "\"{\" @%d \"}\"", gap);
  }
}

void writer_add_objects(struct writer *writer, const struct task *task) {
  struct object object = {.writer = writer, .task = task, .names = json_object()};
  struct counts counts = shape_counts(&task->shape, "minProperties", "maxProperties");
  gather_names(&object);
  if (check_counts(&object, counts)) add_members(&object, counts);
  json_decref(object.names);
}
