// The spelling of numbers and strings.
#include "worker/chat/jinja/syntax/lexer.h"
#include "worker/chat/jinja/values/number.h"
#include "worker/chat/jinja/values/print.h"

struct value lexer_take_number(struct run *run, struct text *rest, bool may_be_float) {
  struct text after = *rest;
  if (!number_skip_digits(&after, 10)) return VALUE_ABSENT;
  size_t whole_size = rest->size - after.size;
  struct text fraction = after;
  if (may_be_float && text_skip(&fraction, ".") && number_skip_digits(&fraction, 10))
    after = fraction;
  if (may_be_float) number_skip_exponent(&after);
  bool is_float = rest->size - after.size > whole_size;
  if (!is_float && text_starts_with(*rest, TEXT("0"))) {
    struct text prefixed = *rest;
    int base = number_take_base(&prefixed);
    if (base && number_skip_digits(&prefixed, base)) after = prefixed;
  }
  struct text spelling = text_before(*rest, rest->size - after.size);
  *rest = after;
  struct value number =
      is_float ? number_read_float(run, spelling) : number_read_integer(run, spelling, 0);
  if (number.kind == KIND_ABSENT) run_fail(run, "'%.*s' is no number", TEXT_SHOWN(spelling));
  return number;
}

static int32_t take_code(struct run *run, struct text *rest, int base, int least, int most) {
  int64_t code = 0;
  int count = 0;
  for (; count < most && rest->size && number_digit(*rest->start) < base; count++)
    code = base * code + number_digit(text_take(rest));
  if (count < least || code > 0x10ffff) run_fail(run, "a string has a bad escape");
  if (code >= 0xd800 && code <= 0xdfff) run_refuse(run, "a surrogate in a string");
  return code;
}

// `rest` follows a backslash, and is not empty.
static void take_escape(struct run *run, struct text *rest, struct buffer *string) {
  static const char LETTERS[] = "\\'\"abfnrtv", MEANINGS[] = "\\'\"\a\b\f\n\r\t\v";
  char letter;
  if ((letter = text_take_one_of(rest, LETTERS))) {
    buffer_add_character(run, string, MEANINGS[strchr(LETTERS, letter) - LETTERS]);
  } else if ((letter = text_take_one_of(rest, "xuU"))) {
    int count = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    buffer_add_character(run, string, take_code(run, rest, 16, count, count));
  } else if (number_digit(*rest->start) < 8) {
    buffer_add_character(run, string, take_code(run, rest, 8, 1, 3));
  } else if (*rest->start == 'N') {
    run_refuse(run, "the escape \\N");
  } else if (*rest->start & 0x80) {
    // jinja2 escapes such a character before it reads escapes, and so ends up with its code.
    print_escape(run, string, text_take(rest));
  } else if (!text_skip(rest, "\n")) {
    buffer_add(run, string, TEXT("\\"));
  }
}

struct value lexer_take_string(struct run *run, struct text *rest) {
  char quote = text_take_one_of(rest, "'\"");
  if (!quote) return VALUE_ABSENT;
  struct buffer string = {0};
  while (rest->size) {
    int32_t character = text_take(rest);
    if (character == quote) return value_string(buffer_text(string));
    if (character == '\\' && rest->size)
      take_escape(run, rest, &string);
    else
      buffer_add_character(run, &string, character);
  }
  run_fail(run, "a string has no end");
}
