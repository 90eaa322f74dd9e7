#include "worker/text/pattern.h"

#include <ctype.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "worker/base/numbers.h"
#include "worker/text/tokenizer_limits.h"

// One match may go back and forth over the whole text a few times, which PCRE2's fixed default
// does not allow. A pattern that needs more than this backtracks without end.
enum { MATCH_BASE_STEPS = 100000, MATCH_STEPS_PER_BYTE = 32 };

// PCRE2's \s also takes U+180E, and \p{White_Space} is missing before version 10.40.
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

struct pattern {
  pcre2_code *code;
};

struct pattern_search {
  const pcre2_code *code;
  pcre2_match_data *data;
  pcre2_match_context *context;
};

// Whether the two dialects differ on the syntax that `rest` begins with.
static bool is_foreign(struct span rest, bool in_class) {
  if (rest.size < 2) return false;
  char first = rest.start[0], second = rest.start[1];
  if (first == '\\')
    return isalnum((uint8_t)second) && !strchr(in_class ? "dDfnpPrstx" : "dDfnpPrsStx", second);
  if (in_class) return first == '[' || (first == '&' && second == '&');
  if (first == '(' && second == '?') return rest.size > 2 && !strchr(":=!<>i", rest.start[2]);
  return span_starts_with(rest, SPAN("(*")) || span_starts_with(rest, SPAN("{,")) ||
         span_starts_with(rest, SPAN("}+"));
}

// The size of the escape sequence or plain byte that `rest` begins with.
static size_t element_bytes(struct span rest) {
  if (rest.start[0] != '\\' || rest.size < 2) return 1;
  const char *close = memchr(rest.start, '}', rest.size);
  bool braced = rest.size > 2 && strchr("pPx", rest.start[1]) && rest.start[2] == '{' && close;
  return braced ? (size_t)(close - rest.start) + 1 : 2;
}

static bool translate(struct span rest, struct bytes *result, struct error *error) {
  bool in_class = false;
  while (rest.size > 0) {
    if (is_foreign(rest, in_class))
      return error_input(error, "the regex syntax \"%.2s\" is not supported here", rest.start);
    struct span element = span_between(rest, 0, element_bytes(rest));
    rest = span_after(rest, element.size);
    if (span_equals(element, SPAN("["))) in_class = true;
    if (span_equals(element, SPAN("]"))) in_class = false;
    if (span_equals(element, SPAN("\\s")))
      element = in_class ? SPAN(WHITE_SPACE) : SPAN("[" WHITE_SPACE "]");
    if (span_equals(element, SPAN("\\S"))) element = SPAN("[^" WHITE_SPACE "]");
    span_append(result, element);
  }
  return true;
}

static bool report(const char *what, int status, struct error *error) {
  PCRE2_UCHAR reason[ERROR_MESSAGE_BYTES];
  pcre2_get_error_message(status, reason, sizeof reason);
  return error_input(error, "%s: %s", what, (const char *)reason);
}

static struct pattern *compile(struct span source, uint32_t options, struct error *error) {
  int status;
  size_t offset;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR)source.start, source.size, PCRE2_UTF | options,
                                   &status, &offset, NULL);
  if (!code) {
    report("bad regex", status, error);
    return NULL;
  }
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); // Where that is not allowed, it is interpreted.
  struct pattern *pattern = NEW(struct pattern, 1);
  pattern->code = code;
  return pattern;
}

struct pattern *pattern_compile(struct span source, bool literal, struct error *error) {
  if (source.size == 0 || source.size > TOKENIZER_MAX_REGEX_BYTES) {
    error_input(error, "the pattern must have 1 to %d bytes", TOKENIZER_MAX_REGEX_BYTES);
    return NULL;
  }
  if (literal) return compile(source, PCRE2_LITERAL, error);
  struct bytes translated = {0};
  struct pattern *pattern = NULL;
  if (translate(source, &translated, error))
    pattern = compile(span_of(&translated), PCRE2_UCP | PCRE2_MULTILINE, error);
  array_free(&translated);
  return pattern;
}

void pattern_free(struct pattern *pattern) {
  if (pattern) pcre2_code_free(pattern->code);
  free(pattern);
}

struct pattern_search *pattern_search_create(const struct pattern *pattern, size_t max_text_bytes) {
  struct pattern_search *search = NEW(struct pattern_search, 1);
  search->code = pattern->code;
  search->data = pcre2_match_data_create(1, NULL);
  search->context = pcre2_match_context_create(NULL);
  if (!search->data || !search->context) fatal("out of host memory for a regex search");
  size_t steps = MATCH_BASE_STEPS + MATCH_STEPS_PER_BYTE * max_text_bytes;
  pcre2_set_match_limit(search->context, (uint32_t)MIN(steps, UINT32_MAX));
  return search;
}

void pattern_search_free(struct pattern_search *search) {
  pcre2_match_data_free(search->data);
  pcre2_match_context_free(search->context);
  free(search);
}

bool pattern_find_all(struct pattern_search *search, struct span text,
                      struct pattern_matches *matches, struct error *error) {
  matches->count = 0;
  const size_t *found = pcre2_get_ovector_pointer(search->data);
  for (size_t at = 0; at < text.size;) {
    // The check of UTF-8 would read the rest of the text at every match.
    int status = pcre2_match(search->code, (PCRE2_SPTR)text.start, text.size, at,
                             PCRE2_NO_UTF_CHECK, search->data, search->context);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) return report("the tokenizer's regex gave up on this text", status, error);
    struct pattern_match match = {(uint32_t)found[0], (uint32_t)found[1]};
    bool empty = match.start == match.end;
    if (empty && match.end == text.size) break;
    // An empty match counts, unless it touches the match before it.
    if (!empty || !matches->count || matches->items[matches->count - 1].end != match.end)
      array_push(matches, match);
    at = match.end + (empty ? span_character_bytes(text.start[match.end]) : 0);
  }
  return true;
}
