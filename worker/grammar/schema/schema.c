#include "worker/grammar/schema/schema.h"

#include <stdio.h>

#include "worker/grammar/schema/writer.h"

enum { MAX_INDENT_SPACES = 24, MAX_INDENT_TABS = 6, STEPS_PER_TASK = 32 };

#define BEFORE_KEY "[\"}\\]]"
#define BEFORE_VALUE "[\"{\\[0-9tfn\\-]"

void writer_narrow(struct writer *writer, struct shape *shape, json_t *schema) {
  char *text = json_dumps(schema, JSON_COMPACT);
  if (!json_object_get(writer->own_schemas, text))
    json_object_set(writer->own_schemas, text, schema);
  if (document_spend(writer->document, strlen(text)))
    shape_add(writer->document, shape, json_object_get(writer->own_schemas, text));
  json_decref(schema);
  free(text);
}

unsigned writer_types(const struct shape *shape) {
  unsigned types = shape_types(shape);
  if (types != TYPE_ANY || shape_listing(shape).part) return types;
  unsigned meant = 0;
  if (shape_find(shape, "properties") || shape_find(shape, "required")) meant |= TYPE_OBJECT;
  if (shape_find(shape, "items") || shape_find(shape, "prefixItems")) meant |= TYPE_ARRAY;
  return meant ? meant : types;
}

// Parts that only lead to others are left out, so that all uses of a definition share its rule.
static struct task claim_task(struct writer *writer, const struct shape *shape, struct form form) {
  struct task task = {.form = form};
  char key[SHAPE_MAX_PARTS * sizeof " 0x0123456789abcdef"] = "", *end = key;
  for (size_t i = 0; i < shape->count; i++) {
    if (!document_spend(writer->document, json_object_size(shape->parts[i])) ||
        !schema_has_assertions(shape->parts[i]))
      continue;
    task.shape.parts[task.shape.count++] = shape->parts[i];
    end += sprintf(end, " %p", (const void *)shape->parts[i]);
  }
  if (rules_claim(writer->rules, &task.rule, "shape %d %d %p%s", writer->id, form.kind,
                  (const void *)form.property, key))
    array_push(&writer->tasks, task);
  return task;
}

// A branch that has been chosen, after those in `earlier`.
struct choice {
  const json_t *part;
  bool is_one_of;
  size_t branch;
  rule_t first_rule; // Of the earliest choice.
  const struct choice *earlier;
};

static rule_t claim_branch(struct writer *writer, struct shape shape, struct form form,
                           const struct choice *last) {
  for (const struct choice *choice = last; choice; choice = choice->earlier)
    if (choice->is_one_of) writer_exclude_rivals(writer, &shape, choice->part, choice->branch);
  struct task task = claim_task(writer, &shape, form);
  if (last) writer_count_lookalike(writer, &task, last->first_rule, last->part);
  return task.rule;
}

// Each part has two places, for its anyOf and its oneOf. Those before `place` are settled.
static rule_t choose_branches(struct writer *writer, const struct shape *shape, struct form form,
                              size_t place, const struct choice *chosen) {
  const json_t *branches = NULL;
  for (; place < 2 * shape->count && !branches; place++)
    branches = json_object_get(shape->parts[place / 2], place % 2 ? "oneOf" : "anyOf");
  if (!branches) return claim_branch(writer, *shape, form, chosen);
  rule_t rule = rules_new(writer->rules);
  struct choice choice = {.part = shape->parts[(place - 1) / 2],
                          .is_one_of = (place - 1) % 2,
                          .first_rule = chosen ? chosen->first_rule : rule,
                          .earlier = chosen};
  for (; choice.branch < json_array_size(branches); choice.branch++) {
    if (!document_spend(writer->document, shape->count)) break;
    struct shape branch = *shape;
    shape_add(writer->document, &branch, json_array_get(branches, choice.branch));
    rules_add(writer->rules, rule, "@%d", choose_branches(writer, &branch, form, place, &choice));
  }
  return rule;
}

rule_t writer_rule_of(struct writer *writer, const struct shape *shape, struct form form) {
  return choose_branches(writer, shape, form, 0, NULL);
}

static void write_task(struct writer *writer, const struct task *task) {
  unsigned types = writer_types(&task->shape) & form_types(task->form);
  writer_add_scalars(writer, task);
  if (shape_listing(&task->shape).part) return;
  struct task inner = {task->shape, AS_JSON, task->rule};
  if (task->form.kind == FORM_IN_TAG) {
    inner.rule = rules_new(writer->rules);
    rules_add(writer->rules, task->rule, "@%d%s", inner.rule, form_closer(task->form));
  } else {
    inner.form = task->form;
  }
  if (types & TYPE_ARRAY) writer_add_arrays(writer, &inner);
  if (types & TYPE_OBJECT) writer_add_objects(writer, &inner);
}

// Nothing, one space, or perhaps a new line with its indentation.
static rule_t write_gap(struct rules *rules, bool may_break, const char *next_characters) {
  rule_t gap;
  if (!rules_claim(rules, &gap, "gap %d %s", may_break, next_characters)) return gap;
  rules_expect_after(rules, gap, next_characters);
  rules_add(rules, gap, "\"\" | \" \"");
  for (int i = 0; may_break && i <= MAX_INDENT_SPACES; i++)
    rules_add(rules, gap, "\"\\n%*s\"", i, "");
  for (int i = 1; may_break && i <= MAX_INDENT_TABS; i++)
    rules_add(rules, gap, "\"\\n%.*s\"", 2 * i, "\\t\\t\\t\\t\\t\\t");
  return gap;
}

bool schema_check_cost(struct rules *rules, struct error *error) {
  return rules_spend(rules, 0) ||
         error_input(error, "it is over the limit on a grammar's size; try fewer properties, "
                            "values or branches, or patterns with smaller counts");
}

bool schema_write(struct rules *rules, const json_t *schema, enum schema_use use, rule_t *rule,
                  struct error *error) {
  struct document document;
  if (!document_open(&document, schema, rules, error)) return false;
  struct writer writer = {.document = &document,
                          .rules = rules,
                          .own_schemas = json_object(),
                          .id = rules_new(rules),
                          .value_gap = write_gap(rules, true, BEFORE_VALUE),
                          .key_gap = write_gap(rules, true, BEFORE_KEY),
                          .space = write_gap(rules, false, BEFORE_VALUE)};
  struct shape root = {0};
  shape_add(&document, &root, schema);
  if (use != SCHEMA_OF_VALUE) writer_narrow(&writer, &root, json_pack("{ss}", "type", "object"));
  *rule = writer_rule_of(&writer, &root,
                         (struct form){.kind = use == SCHEMA_OF_TAGS ? FORM_TAGS : FORM_JSON});
  for (size_t i = 0; i < writer.tasks.count && document_spend(&document, STEPS_PER_TASK); i++) {
    struct task task = writer.tasks.items[i]; // The list grows meanwhile.
    write_task(&writer, &task);
  }
  array_free(&writer.tasks);
  json_decref(writer.own_schemas);
  return !document.has_failed && schema_check_cost(rules, error) &&
         (rules_have_text(rules, *rule) ||
          error_input(error, "Lockstep can write no %s that fits the schema",
                      use == SCHEMA_OF_VALUE ? "value" : "object"));
}
