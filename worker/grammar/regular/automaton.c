#include "worker/grammar/regular/automaton.h"

#include <stdio.h>

#include "worker/base/numbers.h"
#include "worker/grammar/regular/regex.h"
#include "worker/grammar/source.h"

#define HEX "[0-9a-fA-F]"
#define AFTER_VALUE "[,:}\\] \\n\\u0004]"

// The compiler tries every token that can start in a state, so a state costs by its characters.
enum { COST_OF_STATE = 4, COST_OF_LETTERS = 200, COST_OF_SPACE = 400, COST_OF_NON_ASCII = 200 };
enum { COST_OF_COUNTING = 200, MANY_LETTERS = 20 };

// A longer run is counted by the matcher, in one state.
enum { LONGEST_UNROLLED_RUN = 4 };

static const struct {
  const char *plain, *countable; // The characters that may stand as they are; and in a long run.
  const char *closer, *next_characters;
} SETTINGS[] = {
    [SETTING_NUMBER] = {"[+-9Ee]", NULL, "\"\"", AFTER_VALUE},
    [SETTING_STRING] = {"[^\\0-\\x1f\"\\\\]", "[^\\0-\\x1f\"\\\\]", "\"\\\"\"", AFTER_VALUE},
    [SETTING_TAG] = {"[^\\0-\\x08<]", "[^\\0-\\x08\\n<]", TAG_CLOSER, NULL},
    [SETTING_REPLY] = {"[^\\x04]", "[^\\x04]", END_LITERAL, NULL},
};

struct edge {
  int32_t first, last;
  term_t target;
};

struct edges ARRAY_OF(struct edge);

struct state {
  term_t term;
  rule_t rule;
};

struct automaton {
  struct rules *rules;
  enum setting setting;
  term_t plain, countable;
  struct ARRAY_OF(struct state) unwritten;
};

// The characters of `alphabet` that lead anywhere from `term`, in order.
static struct edges find_edges(struct terms *terms, term_t term, term_t alphabet) {
  struct edges edges = {0};
  for (int32_t first = 0, last; first <= LAST_CHARACTER; first = last + 1) {
    last = LAST_CHARACTER;
    term_t target = term_after(terms, term, first, &last);
    if (target == TERM_NOTHING || term_after(terms, alphabet, first, &last) == TERM_NOTHING)
      continue;
    struct edge *previous = edges.count ? &edges.items[edges.count - 1] : NULL;
    if (previous && previous->target == target && previous->last + 1 == first)
      previous->last = last;
    else
      array_push(&edges, (struct edge){first, last, target});
  }
  return edges;
}

static int64_t cost_of(const struct edges *edges) {
  int letters = 0;
  bool has_space = false, has_non_ascii = false;
  for (const struct edge *edge = edges->items; edge && edge < edges->items + edges->count; edge++) {
    letters += MAX(MIN(edge->last, 'z') - MAX(edge->first, 'a') + 1, 0);
    has_space |= edge->first <= ' ' && edge->last >= ' ';
    has_non_ascii |= edge->last > 0x7f && edge->last - edge->first >= MANY_LETTERS;
  }
  return COST_OF_STATE + has_non_ascii * COST_OF_NON_ASCII +
         (letters >= MANY_LETTERS) * (COST_OF_LETTERS + has_space * COST_OF_SPACE);
}

static void append_range(struct bytes *class, int32_t first, int32_t last) {
  char text[sizeof "\\U00000000-\\U00000000"];
  const char *format = last <= 0xffff ? "\\u%04x-\\u%04x" : "\\U%08x-\\U%08x";
  if (first > last) return;
  snprintf(text, sizeof text, format, first, last);
  array_append(class, text, strlen(text));
}

// Neither NUL nor half a pair of surrogates, which many readers of JSON refuse.
static void write_any_string(struct rules *rules, rule_t rule) {
  static const char *const ESCAPES[] = {
      "[\"\\\\/bfnrt]",
      "\"u000\" [1-9a-fA-F]",
      "\"u00\" [1-9a-fA-F] " HEX,
      "\"u0\" [1-9a-fA-F] " HEX " " HEX,
      "\"u\" [1-9a-cefA-CEF] " HEX " " HEX " " HEX,
      "\"u\" [dD] [0-7] " HEX " " HEX,
      "\"u\" [dD] [89abAB] " HEX " " HEX " \"\\\\u\" [dD] [c-fC-F] " HEX " " HEX,
  };
  rule_t escape = rules_new(rules);
  for (size_t i = 0; i < COUNT_OF(ESCAPES); i++) rules_add(rules, escape, "%s", ESCAPES[i]);
  rules_add(rules, rule, "[^\\u0000-\\u001f\"\\\\\\ud800-\\udfff\\U00080000-\\U000bffff] @%d",
            rule);
  rules_add(rules, rule, "\"\\\\\" @%d @%d", escape, rule);
  rules_add(rules, rule, "\"\\\"\"");
  rules->cost += COST_OF_LETTERS + COST_OF_NON_ASCII;
}

static rule_t rule_of(struct automaton *automaton, term_t term) {
  rule_t rule;
  if (rules_claim(automaton->rules, &rule, "state %d %d", automaton->setting, term))
    array_push(&automaton->unwritten, (struct state){term, rule});
  return rule;
}

// With the stand-ins for those characters of `set` that a JSON string must escape.
static term_t countable_of(struct automaton *automaton, term_t set) {
  struct terms *terms = &automaton->rules->terms;
  term_t countable = term_and(terms, set, automaton->countable);
  for (int i = 0; automaton->setting == SETTING_STRING && ESCAPE_LETTERS[i]; i++)
    if (term_matches(terms, set, &ESCAPED_CHARACTERS[i], 1))
      countable =
          term_or(terms, countable, term_range(terms, FIRST_STAND_IN + i, FIRST_STAND_IN + i));
  return countable;
}

// xgrammar counts only a negated class, and only before a character that is not in it.
static bool write_counted(struct automaton *automaton, struct state state) {
  struct rules *rules = automaton->rules;
  struct term_run run;
  if (!term_is_run(&rules->terms, state.term, &run) ||
      (run.max == UNBOUNDED ? run.min : run.max) <= LONGEST_UNROLLED_RUN)
    return false;
  struct edges edges = find_edges(&rules->terms, countable_of(automaton, run.set), TERM_CHARACTER);
  struct bytes others = {0};
  int32_t next = 0;
  for (size_t i = 0; i < edges.count; next = edges.items[i++].last + 1)
    append_range(&others, next, edges.items[i].first - 1);
  append_range(&others, next, LAST_CHARACTER);
  array_push(&others, '\0');
  rule_t counted;
  if (edges.count) {
    rules_add(rules, state.rule, "[^%s]{%d,%d} %s", others.items, run.min, run.max,
              SETTINGS[automaton->setting].closer);
    if (rules_claim(rules, &counted, "counted %d %s", automaton->setting, others.items))
      rules->cost += COST_OF_COUNTING + cost_of(&edges);
  }
  bool is_written = edges.count > 0;
  array_free(&others);
  array_free(&edges);
  return is_written;
}

static void write_plain_edges(struct automaton *automaton, struct state state) {
  struct edges edges = find_edges(&automaton->rules->terms, state.term, automaton->plain);
  automaton->rules->cost += cost_of(&edges);
  struct bytes class = {0};
  for (size_t i = 0; i < edges.count && rules_spend(automaton->rules, edges.count); i++) {
    term_t target = edges.items[i].target;
    if (target == TERM_NOTHING) continue;
    class.count = 0;
    for (struct edge *edge = &edges.items[i]; edge < edges.items + edges.count; edge++) {
      if (edge->target != target) continue;
      append_range(&class, edge->first, edge->last);
      edge->target = TERM_NOTHING;
    }
    rules_add(automaton->rules, state.rule, "[%.*s] @%d", (int)class.count, class.items,
              rule_of(automaton, target));
  }
  array_free(&class);
  array_free(&edges);
}

static void write_escaped_edges(struct automaton *automaton, struct state state) {
  for (size_t i = 0; ESCAPE_LETTERS[i]; i++) {
    int32_t last = LAST_CHARACTER;
    term_t target = term_after(&automaton->rules->terms, state.term, ESCAPED_CHARACTERS[i], &last);
    if (target != TERM_NOTHING)
      rules_add(automaton->rules, state.rule, "\"\\\\\\u%04x\" @%d", ESCAPE_LETTERS[i],
                rule_of(automaton, target));
  }
}

static void write_state(struct automaton *automaton, struct state state) {
  struct rules *rules = automaton->rules;
  bool is_string = automaton->setting == SETTING_STRING;
  rules_expect_after(rules, state.rule, SETTINGS[automaton->setting].next_characters);
  if (is_string && state.term == TERM_ANYTHING) {
    write_any_string(rules, state.rule);
  } else if (!write_counted(automaton, state)) {
    write_plain_edges(automaton, state);
    if (is_string) write_escaped_edges(automaton, state);
    if (term_has_empty(&rules->terms, state.term))
      rules_add(rules, state.rule, "%s", SETTINGS[automaton->setting].closer);
  }
}

static term_t alphabet_of(struct terms *terms, const char *class) {
  if (!class) return TERM_NOTHING;
  term_t unwritten = term_or(terms, term_range(terms, 0xd800, 0xdfff),
                             term_range(terms, FIRST_STAND_IN, LAST_STAND_IN));
  return term_without(terms, regex_term(terms, class), unwritten);
}

rule_t automaton_write(struct rules *rules, term_t term, enum setting setting) {
  struct automaton automaton = {.rules = rules, .setting = setting};
  rule_t start = rule_of(&automaton, term);
  if (!automaton.unwritten.count) return start;
  automaton.plain = alphabet_of(&rules->terms, SETTINGS[setting].plain);
  automaton.countable = alphabet_of(&rules->terms, SETTINGS[setting].countable);
  for (size_t i = 0; i < automaton.unwritten.count && rules_spend(rules, 1); i++)
    write_state(&automaton, automaton.unwritten.items[i]);
  array_free(&automaton.unwritten);
  return start;
}
