// Regular expressions in ECMAScript's syntax, as JSON Schema has them.
#pragma once

#include "worker/grammar/regular/terms.h"

enum regex_scope {
  REGEX_WHOLE,    // It must match the whole text.
  REGEX_ANYWHERE, // Unless it is anchored.
};

// `pattern` is valid UTF-8. An error says what it has that cannot be enforced, and where.
bool regex_read(struct terms *terms, const char *pattern, size_t size, enum regex_scope scope,
                term_t *term, struct error *error);

// For a pattern of our own, which must match the whole text.
term_t regex_term(struct terms *terms, const char *pattern);
