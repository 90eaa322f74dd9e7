#include "worker/grammar/regular/regex.h"

#include <ctype.h>
#include <utf8proc.h>

#include "worker/base/numbers.h"
#include "worker/grammar/source.h"

enum { MAX_GROUP_DEPTH = 32, NO_CHARACTER = -1 };

struct reader {
  struct terms *terms;
  const char *start, *at, *end;
  int depth, assertion_count;
  bool skims; // A group is read before what follows it, so its assertions mean nothing yet.
  const char *fault, *fault_at; // The first.
};

// What an anchor or a lookahead must know of its surroundings.
struct context {
  enum { AT_START, PAST_START, SOMEWHERE } place;
  term_t tail; // All that follows, to the end of the text. The term that is read includes it.
};

// One character, or with NO_CHARACTER a set of them.
struct member {
  int32_t character;
  term_t set;
};

static term_t fail(struct reader *reader, const char *fault) {
  if (!reader->fault) reader->fault = fault, reader->fault_at = reader->at;
  reader->at = reader->end;
  return TERM_NOTHING;
}

static bool sees(const struct reader *reader, const char *text) {
  return (size_t)(reader->end - reader->at) >= strlen(text) &&
         memcmp(reader->at, text, strlen(text)) == 0;
}

static bool accept_text(struct reader *reader, const char *text) {
  bool is_there = sees(reader, text);
  if (is_there) reader->at += strlen(text);
  return is_there;
}

static bool sees_branch_end(const struct reader *reader) {
  return reader->at == reader->end || *reader->at == '|' || *reader->at == ')';
}

static int32_t take_character(struct reader *reader) {
  int32_t character = 0;
  if (reader->at == reader->end)
    fail(reader, "an early end");
  else
    reader->at +=
        utf8proc_iterate((const uint8_t *)reader->at, reader->end - reader->at, &character);
  return character;
}

static int32_t take_hex(struct reader *reader, int digits) {
  int32_t value = 0;
  for (; digits; digits--, reader->at++) {
    if (reader->at == reader->end || !isxdigit((uint8_t)*reader->at))
      return fail(reader, "an escape that lacks its digits");
    value = value * 16 + (*reader->at <= '9' ? *reader->at - '0' : (*reader->at | ' ') - 'a' + 10);
  }
  return value >= 0xd800 && value <= 0xdfff ? fail(reader, "a surrogate") : value;
}

static term_t other_characters(struct reader *reader, term_t set) {
  return term_without(reader->terms, TERM_CHARACTER, set);
}

static struct member read_escape(struct reader *reader, bool is_in_class) {
  static const char NAMES[] = "dws", CONTROLS[] = "fnrtv0b", CODES[] = "\f\n\r\t\v\0\b";
  static const char *const SETS[] = {
      "[0-9]", "[0-9A-Z_a-z]",
      "[\\t-\\r \\xa0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000\\ufeff]"};
  int32_t letter = take_character(reader);
  if (letter > 'z' || !isalnum(letter)) return (struct member){.character = letter};
  if (letter == 'x' || letter == 'u')
    return (struct member){.character = take_hex(reader, letter == 'x' ? 2 : 4)};
  const char *name = strchr(NAMES, tolower(letter)), *control = strchr(CONTROLS, letter);
  bool is_octal = letter == '0' && reader->at < reader->end && isdigit((uint8_t)*reader->at);
  if (control && !is_octal && (letter != 'b' || is_in_class))
    return (struct member){.character = CODES[control - CONTROLS]};
  if (!name)
    return (struct member){NO_CHARACTER, fail(reader, "an escape such as \\b, \\p or \\1")};
  term_t set = regex_term(reader->terms, SETS[name - NAMES]);
  return (struct member){NO_CHARACTER, isupper(letter) ? other_characters(reader, set) : set};
}

static struct member read_member(struct reader *reader, bool is_in_class) {
  struct member member = accept_text(reader, "\\")
                             ? read_escape(reader, is_in_class)
                             : (struct member){.character = take_character(reader)};
  if (member.character != NO_CHARACTER)
    member.set = term_range(reader->terms, member.character, member.character);
  return member;
}

static term_t read_class(struct reader *reader) {
  bool is_negated = accept_text(reader, "^");
  term_t set = TERM_NOTHING;
  if (sees(reader, "]")) return fail(reader, "a class that starts with ]"); // Dialects differ.
  while (!reader->fault && !accept_text(reader, "]")) {
    if (sees(reader, "[:")) return fail(reader, "a POSIX class");
    struct member first = read_member(reader, true);
    if (first.character != NO_CHARACTER && !sees(reader, "-]") && accept_text(reader, "-")) {
      int32_t last = read_member(reader, true).character;
      if (last < first.character) return fail(reader, "a range that is out of order");
      first.set = term_range(reader->terms, first.character, last);
    }
    set = term_or(reader->terms, set, first.set);
  }
  return is_negated ? other_characters(reader, set) : set;
}

static term_t read_sequence(struct reader *reader, struct context context);

static term_t read_branches(struct reader *reader, struct context context) {
  term_t term = TERM_NOTHING;
  do term = term_or(reader->terms, term, read_sequence(reader, context));
  while (accept_text(reader, "|"));
  return term;
}

static term_t read_to_close(struct reader *reader, struct context context) {
  if (++reader->depth > MAX_GROUP_DEPTH) return fail(reader, "groups that nest over 32 deep");
  term_t term = read_branches(reader, context);
  reader->depth--;
  return accept_text(reader, ")") ? term : fail(reader, "an unclosed group");
}

static term_t read_group(struct reader *reader, struct context context) {
  if (sees(reader, "?<=") || sees(reader, "?<!")) return fail(reader, "a lookbehind");
  if (accept_text(reader, "?<") || accept_text(reader, "?P<"))
    while (!reader->fault && take_character(reader) != '>') continue;
  else if (!accept_text(reader, "?:") && sees(reader, "?"))
    return fail(reader, "a flag");
  return read_to_close(reader, context);
}

static term_t skim_group(struct reader *reader) {
  bool skimmed = reader->skims;
  reader->skims = true;
  term_t term = read_group(reader, (struct context){SOMEWHERE, TERM_EMPTY});
  reader->skims = skimmed;
  return term;
}

static term_t read_atom(struct reader *reader) {
  if (accept_text(reader, "(")) return skim_group(reader);
  if (accept_text(reader, "[")) return read_class(reader);
  if (accept_text(reader, ".")) return regex_term(reader->terms, "[^\\n\\r\\u2028\\u2029]");
  if (sees(reader, "*") || sees(reader, "+") || sees(reader, "?"))
    return fail(reader, "a quantifier with nothing to repeat");
  return read_member(reader, false).set;
}

static bool take_count(struct reader *reader, int32_t *count) {
  const char *start = reader->at;
  int64_t value = 0;
  for (; reader->at < reader->end && isdigit((uint8_t)*reader->at); reader->at++)
    value = MIN(value * 10 + *reader->at - '0', UNBOUNDED - 1);
  if (reader->at > start) *count = (int32_t)value;
  return reader->at > start;
}

// Braces that hold no counts are text.
static bool take_quantifier(struct reader *reader, int32_t *min, int32_t *max) {
  const char *start = reader->at;
  *min = sees(reader, "+");
  *max = sees(reader, "?") ? 1 : UNBOUNDED;
  if (accept_text(reader, "*") || accept_text(reader, "+") || accept_text(reader, "?")) return true;
  if (sees(reader, "{,")) return fail(reader, "a count with no minimum");
  if (accept_text(reader, "{") && take_count(reader, min)) {
    if (accept_text(reader, ","))
      take_count(reader, max);
    else
      *max = *min;
    if (accept_text(reader, "}"))
      return *min <= *max || fail(reader, "counts that are out of order");
  }
  reader->at = start;
  return false;
}

// What the text must be from here on, for an anchor or a lookahead to hold.
static term_t read_assertion(struct reader *reader, struct context context) {
  reader->assertion_count++;
  if (accept_text(reader, "$")) return TERM_EMPTY;
  if (accept_text(reader, "^")) {
    if (context.place == SOMEWHERE && !reader->skims)
      return fail(reader, "an anchor that is not at the start");
    return context.place == AT_START ? TERM_ANYTHING : TERM_NOTHING;
  }
  bool is_negated = accept_text(reader, "(?!") || !accept_text(reader, "(?=");
  term_t ahead = read_to_close(reader, (struct context){context.place, TERM_ANYTHING});
  return is_negated ? term_not(reader->terms, ahead) : ahead;
}

// The group that opens at `start` has assertions, and by now its tail is known.
static term_t reread_group(struct reader *reader, const char *start, struct context context) {
  const char *next = reader->at;
  reader->at = start + 1;
  term_t term = read_group(reader, context);
  if (!reader->fault) reader->at = next;
  return term;
}

static term_t read_sequence(struct reader *reader, struct context context) {
  struct terms *terms = reader->terms;
  int32_t min, max;
  if (sees_branch_end(reader)) return context.tail;
  if (sees(reader, "^") || sees(reader, "$") || sees(reader, "(?=") || sees(reader, "(?!")) {
    term_t condition = read_assertion(reader, context);
    if (take_quantifier(reader, &min, &max)) return fail(reader, "a repeated anchor or lookahead");
    return term_and(terms, condition, read_sequence(reader, context));
  }
  const char *start = reader->at;
  int earlier_assertions = reader->assertion_count;
  term_t piece = read_atom(reader);
  bool asserts = reader->assertion_count > earlier_assertions;
  if (take_quantifier(reader, &min, &max)) {
    accept_text(reader, "?"); // A lazy one matches the same texts.
    if (take_quantifier(reader, &(int32_t){0}, &(int32_t){0}))
      return fail(reader, "two quantifiers in a row");
  } else {
    min = max = 1;
  }
  if (asserts && max != 1) return fail(reader, "a repeated anchor or lookahead");
  context.tail = read_sequence(reader, (struct context){SOMEWHERE, context.tail});
  if (!asserts || reader->skims || reader->fault)
    return term_then(terms, term_repeat(terms, piece, min, max), context.tail);
  return term_or(terms, reread_group(reader, start, context), min ? TERM_NOTHING : context.tail);
}

static term_t read_anywhere(struct reader *reader) {
  struct terms *terms = reader->terms;
  term_t first = read_branches(reader, (struct context){AT_START, TERM_ANYTHING}), later = first;
  if (reader->assertion_count && !reader->fault) {
    reader->at = reader->start;
    later = read_branches(reader, (struct context){PAST_START, TERM_ANYTHING});
  }
  term_t anywhere = term_then(terms, TERM_ANYTHING, later);
  if (later == first) return anywhere;
  return term_or(terms, first, term_then(terms, TERM_CHARACTER, anywhere));
}

bool regex_read(struct terms *terms, const char *pattern, size_t size, enum regex_scope scope,
                term_t *term, struct error *error) {
  if (size > MAX_PATTERN_BYTES)
    return error_input(error, "%zu bytes are over the limit of %d", size, MAX_PATTERN_BYTES);
  struct reader reader = {.terms = terms, .start = pattern, .at = pattern, .end = pattern + size};
  *term = scope == REGEX_WHOLE ? read_branches(&reader, (struct context){AT_START, TERM_EMPTY})
                               : read_anywhere(&reader);
  if (reader.at < reader.end) fail(&reader, "an unopened group");
  return !reader.fault || error_input(error, "Lockstep cannot enforce %s, near byte %td",
                                      reader.fault, reader.fault_at - reader.start);
}

term_t regex_term(struct terms *terms, const char *pattern) {
  term_t term = TERM_NOTHING;
  struct error error;
  if (terms->steps_left >= 0)
    ASSERT(regex_read(terms, pattern, strlen(pattern), REGEX_WHOLE, &term, &error));
  return term;
}
