#include "worker/grammar/rules.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "worker/grammar/source.h"

enum { NONE = -1, STEPS_PER_RULE = 32, COST_PER_ALTERNATIVE = 1, COST_PER_LITERAL_BYTE = 1 };
enum { COST_OF_FREE_TEXT = 2000 };

struct rule {
  int32_t last_alternative; // Of those that have a text.
  int32_t last_use;         // By an alternative that waits for this rule to have a text.
  const char *next_characters;
};

struct alternative {
  rule_t rule;
  char *ebnf;
  int32_t awaited_count, previous;
};

struct use {
  int32_t alternative, previous;
};

void rules_init(struct rules *rules) {
  *rules = (struct rules){.by_key = json_object()};
  terms_init(&rules->terms, RULES_MAX_STEPS);
  rules_new(rules);
}

void rules_free(struct rules *rules) {
  for (size_t i = 0; i < rules->alternatives.count; i++) free(rules->alternatives.items[i].ebnf);
  for (size_t i = 0; i < rules->literals.count; i++) free(rules->literals.items[i]);
  array_free(&rules->rules);
  array_free(&rules->alternatives);
  array_free(&rules->uses);
  array_free(&rules->literals);
  json_decref(rules->by_key);
  terms_free(&rules->terms);
}

bool rules_spend(struct rules *rules, size_t steps) {
  rules->terms.steps_left -= (int64_t)steps;
  return rules->terms.steps_left >= 0 && rules->cost <= RULES_MAX_COST;
}

rule_t rules_new(struct rules *rules) {
  array_push(&rules->rules, (struct rule){.last_alternative = NONE, .last_use = NONE});
  return (rule_t)rules->rules.count - 1;
}

static char *print(const char *format, va_list arguments) {
  char *text;
  if (vasprintf(&text, format, arguments) < 0) fatal("out of memory");
  return text;
}

bool rules_claim(struct rules *rules, rule_t *rule, const char *key_format, ...) {
  va_list arguments;
  va_start(arguments, key_format);
  char *key = print(key_format, arguments);
  va_end(arguments);
  const json_t *known = json_object_get(rules->by_key, key);
  *rule = known ? (rule_t)json_integer_value(known) : rules_new(rules);
  if (!known) json_object_set_new(rules->by_key, key, json_integer(*rule));
  free(key);
  rules_spend(rules, STEPS_PER_RULE);
  return !known;
}

bool rules_have_text(const struct rules *rules, rule_t rule) {
  return rules->rules.items[rule].last_alternative != NONE;
}

// All that the alternative refers to has a text, so its rule has one, and perhaps others now.
static void admit(struct rules *rules, int32_t first) {
  struct ARRAY_OF(int32_t) ready = {0};
  array_push(&ready, first);
  while (ready.count) {
    int32_t index = ready.items[--ready.count];
    struct alternative *alternative = &rules->alternatives.items[index];
    struct rule *rule = &rules->rules.items[alternative->rule];
    alternative->previous = rule->last_alternative;
    rule->last_alternative = index;
    for (; rule->last_use != NONE; rule->last_use = rules->uses.items[rule->last_use].previous) {
      int32_t user = rules->uses.items[rule->last_use].alternative;
      if (--rules->alternatives.items[user].awaited_count == 0) array_push(&ready, user);
    }
  }
  array_free(&ready);
}

void rules_add(struct rules *rules, rule_t rule, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  struct alternative alternative = {.rule = rule, .ebnf = print(format, arguments)};
  va_end(arguments);
  int32_t index = (int32_t)rules->alternatives.count;
  alternative.awaited_count = strstr(alternative.ebnf, STAND_IN_LEAD) != NULL; // For ever.
  for (char *at = alternative.ebnf; (at = strchr(at, '@'));) {
    *at++ = 'r';
    rule_t used = (rule_t)strtol(at, NULL, 10);
    if (rules_have_text(rules, used)) continue;
    array_push(&rules->uses, (struct use){index, rules->rules.items[used].last_use});
    rules->rules.items[used].last_use = (int32_t)rules->uses.count - 1;
    alternative.awaited_count++;
  }
  array_push(&rules->alternatives, alternative);
  if (!alternative.awaited_count) admit(rules, index);
  rules->cost += COST_PER_ALTERNATIVE;
  rules_spend(rules, STEPS_PER_RULE);
}

void rules_expect_after(struct rules *rules, rule_t rule, const char *characters) {
  rules->rules.items[rule].next_characters = characters;
}

static void append(struct bytes *to, const char *text) {
  array_append(to, text, strlen(text));
}

const char *rules_literal(struct rules *rules, const char *text, size_t size) {
  rules->cost += (int64_t)size * COST_PER_LITERAL_BYTE;
  if (!rules_spend(rules, size)) size = 0;
  struct bytes literal = {0};
  array_push(&literal, '"');
  for (size_t i = 0; i < size; i++) {
    char escape[sizeof "\\u0000"];
    if (iscntrl((uint8_t)text[i]) || strchr("\"\\@", text[i])) {
      snprintf(escape, sizeof escape, "\\u%04x", (uint8_t)text[i]);
      append(&literal, escape);
    } else {
      array_push(&literal, text[i]);
    }
  }
  array_append(&literal, "\"", sizeof "\"");
  array_push(&rules->literals, literal.items);
  return literal.items;
}

const char *rules_quote(struct rules *rules, const char *text) {
  return rules_literal(rules, text, strlen(text));
}

rule_t rules_free_text(struct rules *rules, const char *excluded, const char *trigger,
                       rule_t triggered) {
  rule_t rule;
  if (!rules_claim(rules, &rule, "text %s %d", excluded, triggered)) return rule;
  char *dispatch = trigger ? string_format("(%s, @%d), ", rules_quote(rules, trigger), triggered)
                           : string_format("%s", "");
  rules_add(rules, rule, "TagDispatch(%sloop_after_dispatch=false, excludes=(" END_LITERAL ", %s))",
            dispatch, excluded);
  rules->cost += COST_OF_FREE_TEXT;
  free(dispatch);
  return rule;
}

void rules_write(const struct rules *rules, rule_t root, struct bytes *ebnf) {
  char head[64];
  snprintf(head, sizeof head, "root ::= r%d", root);
  append(ebnf, head);
  for (size_t i = 0; i < rules->rules.count; i++) {
    const struct rule *rule = &rules->rules.items[i];
    snprintf(head, sizeof head, "\nr%zu ::= ", i);
    for (int32_t at = rule->last_alternative; at != NONE;
         at = rules->alternatives.items[at].previous) {
      append(ebnf, at == rule->last_alternative ? head : " | ");
      append(ebnf, rules->alternatives.items[at].ebnf);
    }
    if (!rule->next_characters || rule->last_alternative == NONE) continue;
    append(ebnf, " (=");
    append(ebnf, rule->next_characters);
    append(ebnf, ")");
  }
}
