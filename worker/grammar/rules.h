// A grammar as it is written. Its writers need not care whether a rule has any text: alternatives
// that lead nowhere are left out at the end, so a model can always finish what it has begun.
#pragma once

#include <jansson.h>

#include "worker/grammar/regular/terms.h"

// Writing takes about 30 ns a step. A unit of cost is about 0.1 ms of compiling, for a vocabulary
// of 128K tokens.
enum { RULES_MAX_STEPS = 1000000, RULES_MAX_COST = 80000 };

#define END_LITERAL "\"\\u0004\"" // GRAMMAR_END, in EBNF.

typedef int32_t rule_t;

enum { RULE_NOTHING }; // It has no text.

struct rules {
  struct terms terms;
  int64_t cost;

  struct ARRAY_OF(struct rule) rules;
  struct ARRAY_OF(struct alternative) alternatives;
  struct ARRAY_OF(struct use) uses;
  json_t *by_key;
  struct ARRAY_OF(char *) literals;
};

void rules_init(struct rules *rules);
void rules_free(struct rules *rules);

// Counts the steps of a writer's own work. Once this is false, the grammar is to be refused.
bool rules_spend(struct rules *rules, size_t steps);

rule_t rules_new(struct rules *rules);
// Gives the rule of this key. Returns true if it is new, for the caller to fill in.
bool rules_claim(struct rules *rules, rule_t *rule, const char *key_format, ...) PRINTF_LIKE(3);

// Adds an alternative in xgrammar's EBNF, where "@%d" stands for a rule. No other @ may be in it.
void rules_add(struct rules *rules, rule_t rule, const char *format, ...) PRINTF_LIKE(3);

// Tells the compiler what the next character is, as a constant class in EBNF. It changes no text,
// but spares each mask the tokens that run past the rule's end in another way.
void rules_expect_after(struct rules *rules, rule_t rule, const char *characters);

// Valid UTF-8 as a literal, which lasts as long as the rules.
const char *rules_literal(struct rules *rules, const char *text, size_t size);
const char *rules_quote(struct rules *rules, const char *text);

// Any text that has none of `excluded`, a list of literals in EBNF, nor GRAMMAR_END. With a
// `trigger`, which may be NULL, the text may go on from that marker by the rule `triggered`.
rule_t rules_free_text(struct rules *rules, const char *excluded, const char *trigger,
                       rule_t triggered);

bool rules_have_text(const struct rules *rules, rule_t rule);

// Appends the grammar whose texts are those of `root`, which has some.
void rules_write(const struct rules *rules, rule_t root, struct bytes *ebnf);
