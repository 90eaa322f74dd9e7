#include "worker/chat/jinja/values/number.h"

#include <ctype.h>
#include <math.h>

#include "worker/chat/jinja/values/letters.h"

int number_digit(char character) {
  if (isdigit((uint8_t)character)) return character - '0';
  return isalpha((uint8_t)character) ? tolower((uint8_t)character) - 'a' + 10 : 36;
}

bool number_skip_digits(struct text *rest, int base) {
  size_t size = 0;
  for (size_t i = 0; i < rest->size; i++) {
    if (number_digit(rest->start[i]) < base)
      size = i + 1;
    else if (rest->start[i] != '_' || i != size || i == 0)
      break;
  }
  *rest = text_from(*rest, size);
  return size > 0;
}

void number_skip_exponent(struct text *rest) {
  struct text after = *rest;
  if (!text_take_one_of(&after, "eE")) return;
  text_take_one_of(&after, "+-");
  if (number_skip_digits(&after, 10)) *rest = after;
}

int number_take_base(struct text *rest) {
  struct text after = *rest;
  int letter = text_skip(&after, "0") ? tolower(text_take_one_of(&after, "xXoObB")) : 0;
  if (!letter) return 0;
  text_skip(&after, "_");
  *rest = after;
  return letter == 'x' ? 16 : letter == 'o' ? 8 : 2;
}

// Without the space around it, and without its sign.
static struct text bare(struct run *run, struct text text, bool *is_negative) {
  for (struct text rest = text; rest.size; run_spend(run, 2)) {
    int32_t character = text_take(&rest);
    if (character > '9' && letter_is_decimal(character))
      run_refuse(run, "the digit U+%04X in a number", character);
    if (character >= 0x1c && character <= 0x1f) text = TEXT(""); // Space, but not to a number.
  }
  text = text_strip(run, text, TEXT_BOTH_SIDES, NULL);
  *is_negative = text_take_one_of(&text, "+-") == '-';
  return text;
}

struct value number_read_integer(struct run *run, struct text text, int base) {
  bool is_negative;
  struct text digits = bare(run, text, &is_negative), rest = digits;
  int prefix_base = number_take_base(&rest);
  bool must_be_zero = !base && !prefix_base && text_starts_with(digits, TEXT("0"));
  if (!base) base = prefix_base ? prefix_base : 10;
  if (prefix_base == base) digits = rest;
  rest = digits;
  if (!number_skip_digits(&rest, base) || rest.size) return VALUE_ABSENT;
  int64_t integer = 0;
  for (size_t i = 0; i < digits.size; i++) {
    if (digits.start[i] == '_') continue;
    int digit = number_digit(digits.start[i]);
    if (__builtin_mul_overflow(integer, base, &integer) ||
        __builtin_add_overflow(integer, is_negative ? -digit : digit, &integer))
      run_refuse(run, "an integer beyond 64 bits");
  }
  return must_be_zero && integer ? VALUE_ABSENT : value_integer(integer);
}

struct value number_read_float(struct run *run, struct text text) {
  bool is_negative;
  text = bare(run, text, &is_negative);
  struct text rest = text;
  bool has_digits = number_skip_digits(&rest, 10);
  if (text_skip(&rest, ".")) has_digits |= number_skip_digits(&rest, 10);
  number_skip_exponent(&rest);
  char *spelling = RUN_NEW(run, char, text.size + 1), *end = spelling;
  for (size_t i = 0; i < text.size; i++)
    if (text.start[i] != '_' || !has_digits) *end++ = tolower((uint8_t)text.start[i]);
  bool is_word = text_is_among((struct text){spelling, end - spelling}, "inf infinity nan");
  if (!is_word && (!has_digits || rest.size)) return VALUE_ABSENT;
  run_spend(run, 50);
  return value_float(run, copysign(strtod(spelling, NULL), is_negative ? -1 : 1));
}
