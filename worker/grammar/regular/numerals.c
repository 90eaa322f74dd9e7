#include "worker/grammar/regular/numerals.h"

#include <math.h>
#include <stdio.h>

#include "worker/grammar/regular/regex.h"

// Within 64 signed bits, which is all that many readers take.
#define MAGNITUDE "([1-9]\\d{0,17}|[1-8]\\d{18})"
#define INTEGER "0|-?" MAGNITUDE

void numeral_spell(const json_t *number, char text[NUMERAL_BYTES]) {
  double value = json_number_value(number);
  if (json_is_integer(number) || value == 0) {
    snprintf(text, NUMERAL_BYTES, "%" JSON_INTEGER_FORMAT, json_integer_value(number));
    return;
  }
  int decimals = (int)fmax(0, -log10(fabs(value)) - 1);
  do snprintf(text, NUMERAL_BYTES, "%.*f", decimals++, value);
  while (strtod(text, NULL) != value);
}

term_t numerals_of_integers(struct terms *terms) {
  return regex_term(terms, INTEGER);
}

term_t numerals_of_numbers(struct terms *terms) {
  return regex_term(terms, "-?(0|" MAGNITUDE ")(\\.\\d{1,20})?([eE][+-]?\\d\\d?)?");
}

// A double tells all numbers of 15 digits apart.
term_t numerals_of_decimals(struct terms *terms) {
  return regex_term(terms, INTEGER "|(?=-?[\\d.]{3,16}$)(?!-0\\.0*$)-?(0|[1-9]\\d*)\\.\\d+");
}

// Unsigned numerals above `digits`, or equal to it. It has no needless zero.
static term_t magnitudes_from(struct terms *terms, const char *digits, bool includes_equal) {
  term_t digit = term_range(terms, '0', '9');
  int whole = (int)strcspn(digits, "."), size = (int)strlen(digits);
  // Built from the end: what may follow the first `at` characters of `digits`.
  term_t rest = includes_equal ? TERM_ANYTHING : regex_term(terms, "\\.?0*[1-9]\\d*");
  for (int at = size - 1; at >= 0; at--) {
    term_t free_digits =
        at < whole ? term_repeat(terms, digit, whole - at - 1, whole - at - 1) : TERM_EMPTY;
    term_t higher = digits[at] == '.' ? TERM_NOTHING : term_range(terms, digits[at] + 1, '9');
    higher = term_then(terms, higher, term_then(terms, free_digits, TERM_ANYTHING));
    rest = term_or(terms, higher, term_then(terms, term_text(terms, digits + at, 1), rest));
  }
  term_t longer = term_then(terms, term_repeat(terms, digit, whole + 1, whole + 1), TERM_ANYTHING);
  return term_or(terms, longer, rest);
}

term_t numerals_above(struct terms *terms, const json_t *bound, bool includes_bound) {
  char text[NUMERAL_BYTES];
  numeral_spell(bound, text);
  if (*text != '-') return magnitudes_from(terms, text, includes_bound);
  term_t below = magnitudes_from(terms, text + 1, !includes_bound);
  return term_not(terms, term_then(terms, term_text(terms, "-", 1), below));
}

term_t numerals_below(struct terms *terms, const json_t *bound, bool includes_bound) {
  return term_not(terms, numerals_above(terms, bound, !includes_bound));
}

term_t numerals_of_multiples(struct terms *terms, int32_t divisor) {
  return term_then(terms, regex_term(terms, "-?"), term_multiple(terms, divisor));
}
