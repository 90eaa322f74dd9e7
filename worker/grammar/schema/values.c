// The rules for values that have no values inside them, and for those that a schema lists.
#include "worker/chat/calls/tags.h"
#include "worker/grammar/regular/automaton.h"
#include "worker/grammar/regular/numerals.h"
#include "worker/grammar/regular/regex.h"
#include "worker/grammar/schema/scalars.h"
#include "worker/grammar/schema/writer.h"
#include "worker/grammar/source.h"

#define TAGS "\"</parameter\", \"</function\", \"\\n<parameter=\", \"\\n<function=\""
#define LIKE_JSON "[-\\d[{\\s][\\s\\S]*|([tT]rue|[fF]alse|null|None)\\s*"

const char *form_closer(struct form form) {
  return form.kind == FORM_IN_TAG ? " " TAG_CLOSER : "";
}

unsigned form_types(struct form form) {
  if (form.kind != FORM_IN_TAG) return TYPE_ANY;
  return TYPE_STRING | tag_takes_type(form.property, JSON_NULL) * TYPE_NULL |
         tag_takes_type(form.property, JSON_TRUE) * TYPE_BOOLEAN |
         tag_takes_type(form.property, JSON_REAL) * TYPE_NUMBER |
         tag_takes_type(form.property, JSON_ARRAY) * TYPE_ARRAY |
         tag_takes_type(form.property, JSON_OBJECT) * TYPE_OBJECT;
}

// NULL if the form cannot hold the value.
static const char *spell_listed(struct rules *rules, const json_t *value, struct form form) {
  const char *text = json_string_value(value);
  size_t size = json_string_length(value);
  if (form.kind == FORM_IN_TAG && text) {
    bool fits = strlen(text) == size && !strstr(text, GRAMMAR_END) && !strstr(text, "</") &&
                !strstr(text, "\n<") && tag_is_string(form.property, text, size);
    return fits ? rules_literal(rules, text, size) : NULL;
  }
  if (json_is_number(value)) {
    char numeral[NUMERAL_BYTES];
    numeral_spell(value, numeral);
    return rules_quote(rules, numeral);
  }
  char *json = json_dumps(value, JSON_ENCODE_ANY);
  const char *literal = rules_quote(rules, json);
  free(json);
  return literal;
}

static void add_listed(struct writer *writer, const struct task *task, struct listing listing) {
  if (task->form.kind == FORM_TAGS) {
    document_refuse(writer->document, listing.part, "enum",
                    "Lockstep cannot enforce it on all of a call's arguments in this format");
    return;
  }
  struct sieve sieve = sieve_of(writer->document, &task->shape);
  unsigned types = form_types(task->form);
  for (size_t i = 0; i < listing.count && document_spend(writer->document, 1); i++) {
    const json_t *value = listing_value(listing, i);
    if (!(types & type_of(value)) || !sieve_passes(writer->document, &sieve, value)) continue;
    const char *literal = spell_listed(writer->rules, value, task->form);
    if (literal) rules_add(writer->rules, task->rule, "%s%s", literal, form_closer(task->form));
  }
}

// No string may be one that is read as another type. Null does no harm, since it is then allowed.
static rule_t write_bare_strings(struct writer *writer, const struct task *task, term_t strings) {
  struct rules *rules = writer->rules;
  if (task->shape.count && form_types(task->form) & ~(TYPE_STRING | TYPE_NULL))
    strings = term_without(&rules->terms, strings, regex_term(&rules->terms, LIKE_JSON));
  if (strings != TERM_ANYTHING) return automaton_write(rules, strings, SETTING_TAG);
  rule_t rule = rules_new(rules);
  rules_add(rules, rule, "@%d " TAG_CLOSER, rules_free_text(rules, TAGS, NULL, RULE_NOTHING));
  return rule;
}

// A pattern is to blame for the grammar's size if it has taken most of the budget.
static void add_strings(struct writer *writer, const struct task *task) {
  struct rules *rules = writer->rules;
  bool had_room = rules->cost < RULES_MAX_COST / 2 && rules->terms.steps_left > RULES_MAX_STEPS / 2;
  term_t strings = shape_strings(writer->document, &task->shape);
  if (task->form.kind == FORM_IN_TAG)
    rules_add(rules, task->rule, "@%d", write_bare_strings(writer, task, strings));
  else
    rules_add(rules, task->rule, "\"\\\"\" @%d", automaton_write(rules, strings, SETTING_STRING));
  const json_t *part = shape_find(&task->shape, "pattern");
  if (part && had_room && !rules_spend(rules, 0))
    document_refuse(writer->document, part, "pattern",
                    "it is over the limit on a grammar's size; try smaller counts, or no minLength "
                    "and maxLength beside it");
}

void writer_add_scalars(struct writer *writer, const struct task *task) {
  struct rules *rules = writer->rules;
  struct listing listing = shape_listing(&task->shape);
  if (listing.part) {
    add_listed(writer, task, listing);
    return;
  }
  unsigned types = writer_types(&task->shape) & form_types(task->form);
  const char *closer = form_closer(task->form);
  if (types & TYPE_NULL) rules_add(rules, task->rule, "\"null\"%s", closer);
  if (types & TYPE_BOOLEAN)
    rules_add(rules, task->rule, "\"true\"%s | \"false\"%s", closer, closer);
  if (types & TYPE_NUMBER) {
    term_t numerals = shape_numerals(writer->document, &task->shape);
    rules_add(rules, task->rule, "@%d%s", automaton_write(rules, numerals, SETTING_NUMBER), closer);
  }
  if (types & TYPE_STRING) add_strings(writer, task);
}
