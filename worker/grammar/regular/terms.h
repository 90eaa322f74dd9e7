// Sets of texts that a finite automaton can tell, with intersection and complement. Equal terms
// have one number, so a term's derivatives (Brzozowski's) are the states of its automaton.
#pragma once

#include "worker/base/array.h"

enum { LAST_CHARACTER = 0x10ffff, UNBOUNDED = INT32_MAX };

typedef int32_t term_t;

enum {
  TERM_NOTHING,
  TERM_EMPTY,     // The empty text.
  TERM_ANYTHING,  // Every text.
  TERM_CHARACTER, // Any one.
};

struct terms {
  struct ARRAY_OF(struct term_node) nodes;
  term_t *slots; // A hash table of the nodes.
  size_t slot_count;
  // Each step takes one. When none is left, results are wrong, but come at once.
  int64_t steps_left;
};

void terms_init(struct terms *terms, int64_t steps);
void terms_free(struct terms *terms);

term_t term_range(struct terms *terms, int32_t first, int32_t last);
// `text` is valid UTF-8.
term_t term_text(struct terms *terms, const char *text, size_t size);
term_t term_then(struct terms *terms, term_t head, term_t tail);
term_t term_or(struct terms *terms, term_t left, term_t right);
term_t term_and(struct terms *terms, term_t left, term_t right);
term_t term_not(struct terms *terms, term_t term);
term_t term_without(struct terms *terms, term_t term, term_t excluded);
term_t term_repeat(struct terms *terms, term_t term, int32_t min, int32_t max);
// Those of its texts that have so many characters.
term_t term_with_length(struct terms *terms, term_t term, int32_t min, int32_t max);
// Runs of digits that spell a multiple of `divisor`.
term_t term_multiple(struct terms *terms, int32_t divisor);

bool term_has_empty(const struct terms *terms, term_t term);
bool term_matches(struct terms *terms, term_t term, const char *text, size_t size);

// What may follow `character`. Lowers `last` to one up to which all characters give the same.
term_t term_after(struct terms *terms, term_t term, int32_t character, int32_t *last);

// A run of characters from one set.
struct term_run {
  term_t set;
  int32_t min, max;
};

bool term_is_run(const struct terms *terms, term_t term, struct term_run *run);
