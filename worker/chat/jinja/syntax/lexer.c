#include "worker/chat/jinja/syntax/lexer.h"

#include <ctype.h>

struct lexer {
  struct run *run;
  struct text source, rest;
  const char *counted; // The run's line is that of this place.
  struct buffer lexemes;
};

// Every line ends in \n, but for the last, which ends in nothing.
static struct text unify_newlines(struct run *run, struct text source) {
  struct buffer unified = {0};
  while (source.size) {
    bool is_newline = text_skip(&source, "\r\n") || text_skip(&source, "\r");
    buffer_add_character(run, &unified, is_newline ? '\n' : text_take(&source));
  }
  struct text text = buffer_text(unified);
  return text_before(text, text.size - text_ends_with(text, TEXT("\n")));
}

static void count_lines(struct lexer *lexer) {
  for (; lexer->counted < lexer->rest.start; lexer->counted++)
    lexer->run->line += *lexer->counted == '\n';
}

static void emit(struct lexer *lexer, enum lexeme_kind kind, struct text text, struct value value) {
  struct lexeme lexeme = {kind, lexer->run->line, text, value};
  buffer_append(lexer->run, &lexer->lexemes, &lexeme, sizeof lexeme);
}

static void skip_space(struct lexer *lexer, struct text *rest) {
  *rest = text_strip(lexer->run, *rest, TEXT_LEFT, NULL);
}

// Emits the text up to a tag. A '-' in the tag strips all space before it; else a block or comment
// takes its indent with it, unless it has a '+'.
static void take_data(struct lexer *lexer, size_t size) {
  struct text data = text_before(lexer->rest, size), tag = text_from(lexer->rest, size);
  char opening = tag.size ? tag.start[1] : '{', sign = tag.size > 2 ? tag.start[2] : 0;
  struct text stripped = text_strip(lexer->run, data, TEXT_RIGHT, NULL);
  if (sign == '-') {
    data = stripped;
  } else if (sign != '+' && opening != '{') {
    const char *indent = tag.start;
    while (indent > data.start + stripped.size && indent[-1] != '\n') indent--;
    if (indent == lexer->source.start || indent[-1] == '\n') data.size = indent - data.start;
  }
  if (data.size) emit(lexer, LEXEME_DATA, data, value_string(data));
  lexer->rest = tag;
  count_lines(lexer);
}

// Skips the end of a tag, if `rest` is at one. A '-' strips all space after it; else a block or
// comment takes one newline with it, unless it has a '+'.
static bool skip_closing(struct lexer *lexer, struct text *rest, const char *closing) {
  bool is_output = *closing == '}';
  struct text after = *rest;
  char sign = text_take_one_of(&after, is_output ? "-" : "-+");
  if (!text_skip(&after, closing)) return false;
  if (sign == '-') skip_space(lexer, &after);
  if (!sign && !is_output) text_skip(&after, "\n");
  *rest = after;
  return true;
}

// Skips "{% word", and the space after it.
static bool skip_block_start(struct lexer *lexer, struct text *rest, const char *word) {
  if (!text_skip(rest, "{%")) return false;
  text_take_one_of(rest, "-+");
  skip_space(lexer, rest);
  if (!text_skip(rest, word)) return false;
  skip_space(lexer, rest);
  return true;
}

static bool take_raw(struct lexer *lexer) {
  struct text rest = lexer->rest;
  if (!skip_block_start(lexer, &rest, "raw")) return false;
  if (text_skip(&rest, "-%}"))
    skip_space(lexer, &rest);
  else if (!text_skip(&rest, "%}"))
    return false;
  lexer->rest = rest;
  for (size_t size = 0; size < rest.size; size++) {
    struct text after = text_from(rest, size);
    if (skip_block_start(lexer, &after, "endraw") && skip_closing(lexer, &after, "%}")) {
      take_data(lexer, size);
      lexer->rest = after;
      return true;
    }
  }
  run_fail(lexer->run, "'raw' has no 'endraw'");
}

static void skip_comment(struct lexer *lexer) {
  while (!skip_closing(lexer, &lexer->rest, "#}")) {
    if (!lexer->rest.size) run_fail(lexer->run, "a comment has no end");
    text_take(&lexer->rest);
  }
}

static bool skip_name(struct text *rest) {
  size_t size = 0;
  while (size < rest->size && (isalnum((uint8_t)rest->start[size]) || rest->start[size] == '_'))
    size++;
  *rest = text_from(*rest, size);
  return size > 0;
}

static bool skip_sign(struct text *rest) {
  static const char *const PAIRS[] = {"//", "**", "==", "!=", "<=", ">="};
  for (size_t i = 0; i < COUNT_OF(PAIRS); i++)
    if (text_skip(rest, PAIRS[i])) return true;
  return text_take_one_of(rest, "+-*/%~()[]{}<>=.:|,;");
}

static void take_lexeme(struct lexer *lexer) {
  struct text *rest = &lexer->rest, start = *rest;
  // In `pair.0.1`, there is no float.
  struct value value = lexer_take_number(lexer->run, rest, rest->start[-1] != '.');
  if (value.kind == KIND_ABSENT) value = lexer_take_string(lexer->run, rest);
  enum lexeme_kind kind = value.kind != KIND_ABSENT ? LEXEME_LITERAL
                          : skip_name(rest)         ? LEXEME_NAME
                                                    : LEXEME_SIGN;
  if (kind == LEXEME_SIGN && !skip_sign(rest)) {
    int32_t character = text_take(rest);
    if (character > '~') run_refuse(lexer->run, "the character U+%04X in a name", character);
    run_fail(lexer->run, "unexpected character '%c'", character);
  }
  emit(lexer, kind, text_before(start, start.size - rest->size), value);
}

static void take_tag(struct lexer *lexer, const char *opening, const char *closing) {
  emit(lexer, LEXEME_SIGN, text_of(opening), VALUE_ABSENT);
  // Within braces, }} closes two of them.
  for (int open_braces = 0;; take_lexeme(lexer)) {
    skip_space(lexer, &lexer->rest);
    count_lines(lexer);
    if (open_braces <= 0 && skip_closing(lexer, &lexer->rest, closing)) break;
    if (!lexer->rest.size) run_fail(lexer->run, "'%s' has no '%s'", opening, closing);
    open_braces += (*lexer->rest.start == '{') - (*lexer->rest.start == '}');
  }
  emit(lexer, LEXEME_SIGN, text_of(closing), VALUE_ABSENT);
}

static size_t find_tag(struct text text) {
  for (size_t i = 0; i + 1 < text.size; i++)
    if (text.start[i] == '{' && text.start[i + 1] && strchr("{%#", text.start[i + 1])) return i;
  return text.size;
}

const struct lexeme *lexer_cut(struct run *run, struct text source) {
  source = unify_newlines(run, source);
  struct lexer lexer = {.run = run, .source = source, .rest = source, .counted = source.start};
  run->line = 1;
  for (;;) {
    take_data(&lexer, find_tag(lexer.rest));
    if (!lexer.rest.size) break;
    if (take_raw(&lexer)) continue;
    char opening = lexer.rest.start[1];
    lexer.rest = text_from(lexer.rest, 2);
    text_take_one_of(&lexer.rest, "-+");
    if (opening == '#')
      skip_comment(&lexer);
    else
      take_tag(&lexer, opening == '{' ? "{{" : "{%", opening == '{' ? "}}" : "%}");
  }
  emit(&lexer, LEXEME_END, TEXT(""), VALUE_ABSENT);
  return (const struct lexeme *)lexer.lexemes.start;
}
