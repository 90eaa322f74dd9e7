#include "worker/grammar/schema/scalars.h"

#include "worker/base/numbers.h"
#include "worker/grammar/regular/automaton.h"
#include "worker/grammar/regular/numerals.h"
#include "worker/grammar/regular/regex.h"
#include "worker/grammar/schema/formats.h"

static term_t match_pattern(struct document *document, const json_t *part) {
  const json_t *pattern = json_object_get(part, "pattern");
  term_t term = TERM_ANYTHING;
  struct error error;
  if (pattern && !regex_read(&document->rules->terms, json_string_value(pattern),
                             json_string_length(pattern), REGEX_ANYWHERE, &term, &error))
    document_refuse(document, part, "pattern", "%s", error.message);
  return term;
}

// Narrows `patterned`, the texts of the part's pattern. Zod spells out by a pattern what it means
// by a format, and its `time` has no zone: a pattern that leaves none of our texts counts alone.
static term_t match_format(struct document *document, const json_t *part, term_t patterned,
                           bool has_max_length) {
  struct rules *rules = document->rules;
  const char *name = json_string_value(json_object_get(part, "format"));
  const struct format *format = name ? format_find(name) : NULL;
  bool has_pattern = json_object_get(part, "pattern");
  if (!format || (!format->pattern && has_pattern)) return patterned;
  if (!format->pattern) {
    document_refuse(document, part, "format", "Lockstep cannot enforce %s", name);
    return TERM_NOTHING;
  }
  bool is_short = has_max_length && format->short_pattern;
  term_t ours = regex_term(&rules->terms, is_short ? format->short_pattern : format->pattern);
  term_t both = term_and(&rules->terms, patterned, ours);
  if (is_short || !has_pattern) return both;
  return rules_have_text(rules, automaton_write(rules, both, SETTING_STRING)) ? both : patterned;
}

static term_t match_strings(struct document *document, const struct shape *shape,
                            bool minds_formats) {
  struct terms *terms = &document->rules->terms;
  struct counts length = shape_counts(shape, "minLength", "maxLength");
  term_t term = TERM_ANYTHING;
  for (size_t i = 0; i < shape->count; i++) {
    term_t own = match_pattern(document, shape->parts[i]);
    if (minds_formats) own = match_format(document, shape->parts[i], own, length.max < UNBOUNDED);
    term = term_and(terms, term, own);
  }
  return term_with_length(terms, term, length.min, length.max);
}

term_t shape_strings(struct document *document, const struct shape *shape) {
  return match_strings(document, shape, true);
}

static term_t match_bounds(struct terms *terms, const json_t *part) {
  static const struct {
    const char *inclusive, *exclusive;
    term_t (*numerals)(struct terms *terms, const json_t *bound, bool includes_bound);
  } SIDES[] = {{"minimum", "exclusiveMinimum", numerals_above},
               {"maximum", "exclusiveMaximum", numerals_below}};
  const json_t *divisor = json_object_get(part, "multipleOf");
  term_t term =
      divisor ? numerals_of_multiples(terms, (int32_t)json_number_value(divisor)) : TERM_ANYTHING;
  for (size_t i = 0; i < COUNT_OF(SIDES); i++) {
    const json_t *inclusive = json_object_get(part, SIDES[i].inclusive);
    const json_t *exclusive = json_object_get(part, SIDES[i].exclusive); // In draft 4, a flag.
    if (inclusive)
      term = term_and(terms, term, SIDES[i].numerals(terms, inclusive, !json_is_true(exclusive)));
    if (json_is_number(exclusive))
      term = term_and(terms, term, SIDES[i].numerals(terms, exclusive, false));
  }
  return term;
}

static term_t match_numerals(struct document *document, const struct shape *shape) {
  struct terms *terms = &document->rules->terms;
  term_t term = TERM_ANYTHING;
  for (size_t i = 0; i < shape->count && document_spend(document, 1); i++)
    term = term_and(terms, term, match_bounds(terms, shape->parts[i]));
  return term;
}

term_t shape_numerals(struct document *document, const struct shape *shape) {
  struct terms *terms = &document->rules->terms;
  term_t bounds = match_numerals(document, shape);
  if (!(shape_types(shape) & TYPE_FRACTION))
    return term_and(terms, numerals_of_integers(terms), bounds);
  return bounds == TERM_ANYTHING ? numerals_of_numbers(terms)
                                 : term_and(terms, numerals_of_decimals(terms), bounds);
}

// Our formats are narrower than the standard's, so they are not held against what the author lists.
struct sieve sieve_of(struct document *document, const struct shape *shape) {
  return (struct sieve){shape, match_strings(document, shape, false),
                        match_numerals(document, shape)};
}

static bool check_no_inner_keywords(struct document *document, const struct shape *shape) {
  static const char *const INNER[] = {"properties",        "required",      "additionalProperties",
                                      "patternProperties", "propertyNames", "minProperties",
                                      "maxProperties",     "items",         "prefixItems",
                                      "minItems",          "maxItems"};
  for (size_t i = 0; i < COUNT_OF(INNER); i++) {
    const json_t *part = shape_find(shape, INNER[i]);
    if (part)
      return document_refuse(document, part, INNER[i],
                             "Lockstep cannot enforce it on the lists and objects of an enum");
  }
  return document_spend(document, COUNT_OF(INNER) * shape->count);
}

bool sieve_passes(struct document *document, const struct sieve *sieve, const json_t *value) {
  struct terms *terms = &document->rules->terms;
  if (!shape_lists(document, sieve->shape, value, false)) return false;
  if (json_is_string(value))
    return term_matches(terms, sieve->strings, json_string_value(value), json_string_length(value));
  if (json_is_array(value) || json_is_object(value))
    return check_no_inner_keywords(document, sieve->shape);
  if (!json_is_number(value)) return true;
  char numeral[NUMERAL_BYTES];
  numeral_spell(value, numeral);
  return term_matches(terms, sieve->numerals, numeral, strlen(numeral));
}
