// JSON's numbers, and bounds on them, as sets of texts.
#pragma once

#include <jansson.h>

#include "worker/grammar/regular/terms.h"

enum { NUMERAL_BYTES = 400 }; // Enough for any double with no exponent.

// With no exponent, and the fewest digits that read back as the same number.
void numeral_spell(const json_t *number, char text[NUMERAL_BYTES]);

// Each has a limit on its digits, so that a model cannot go on for ever.
term_t numerals_of_integers(struct terms *terms);
term_t numerals_of_numbers(struct terms *terms);
// Numbers with no exponent, and so few digits that none rounds across a bound as it is read.
term_t numerals_of_decimals(struct terms *terms);

// These are to be intersected with the integers or the decimals.
term_t numerals_above(struct terms *terms, const json_t *bound, bool includes_bound);
term_t numerals_below(struct terms *terms, const json_t *bound, bool includes_bound);
term_t numerals_of_multiples(struct terms *terms, int32_t divisor);
