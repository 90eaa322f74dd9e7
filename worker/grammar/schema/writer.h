// What the files that turn shapes into rules share.
#pragma once

#include "worker/grammar/schema/shape.h"

// How a value is spelled.
struct form {
  enum { FORM_JSON, FORM_TAGS, FORM_IN_TAG } kind;
  const json_t *property; // In a tag: the schema by which the reply's parser tells the type.
};

#define AS_JSON ((struct form){.kind = FORM_JSON})

// A shape with no branch left to choose, and its rule.
struct task {
  struct shape shape;
  struct form form;
  rule_t rule;
};

struct writer {
  struct document *document;
  struct rules *rules;
  struct ARRAY_OF(struct task) tasks;
  json_t *own_schemas; // By their text, so that equal ones are one.
  rule_t id;           // Sets its keys apart from those of other schemas in the grammar.
  int lookalike_count;
  rule_t value_gap, key_gap, space; // White space before a value; before a key or a closing
                                    // bracket; and after a colon.
};

// The rule is filled in later, which is how a schema can refer to itself.
rule_t writer_rule_of(struct writer *writer, const struct shape *shape, struct form form);

// Adds a schema of our own making, and takes it over.
void writer_narrow(struct writer *writer, struct shape *shape, json_t *schema);

// The types that are written. A shape that names none, but has properties or items, means those.
unsigned writer_types(const struct shape *shape);

void writer_add_arrays(struct writer *writer, const struct task *task);
void writer_add_objects(struct writer *writer, const struct task *task);

// Null, booleans, numbers, strings, and whatever values are listed.
void writer_add_scalars(struct writer *writer, const struct task *task);

// What follows a value of this form.
const char *form_closer(struct form form);
// The types that can be told apart in this form.
unsigned form_types(struct form form);

// Notes a branch of `part`, among those for one value, which share `id`. Refuses the document if
// too many start alike.
void writer_count_lookalike(struct writer *writer, const struct task *branch, rule_t id,
                            const json_t *part);

// Narrows a shape, which has one branch of the oneOf of `part`, so that it fits none of the others.
// Refuses the document if it sees no way.
void writer_exclude_rivals(struct writer *writer, struct shape *shape, const json_t *part,
                           size_t branch);
