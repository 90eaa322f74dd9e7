// The strings and numbers of a shape, as sets of texts.
#pragma once

#include "worker/grammar/schema/shape.h"

// By their characters, before any is escaped.
term_t shape_strings(struct document *document, const struct shape *shape);
term_t shape_numerals(struct document *document, const struct shape *shape);

// What a listed value must pass. Made once for a shape, it can be asked of many values.
struct sieve {
  const struct shape *shape;
  term_t strings, numerals;
};

struct sieve sieve_of(struct document *document, const struct shape *shape);
// Refuses the document for a list or an object, if there are keywords for what is inside those.
bool sieve_passes(struct document *document, const struct sieve *sieve, const json_t *value);
