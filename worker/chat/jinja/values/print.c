#include "worker/chat/jinja/values/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "worker/chat/jinja/values/cursor.h"
#include "worker/chat/jinja/values/dict.h"
#include "worker/chat/jinja/values/letters.h"

// digits × 10^exponent
struct decimal {
  int64_t digits;
  int exponent;
};

static bool reads_back_as(struct decimal decimal, double real) {
  char text[48];
  snprintf(text, sizeof text, "%" PRId64 "e%d", decimal.digits, decimal.exponent);
  return strtod(text, NULL) == real;
}

static struct decimal round_to_digits(double real, int count) {
  char text[48], *at = text;
  snprintf(text, sizeof text, "%.*e", count - 1, real);
  struct decimal decimal = {0};
  for (; *at != 'e'; at++)
    if (*at != '.') decimal.digits = 10 * decimal.digits + (*at - '0');
  decimal.exponent = strtol(at + 1, NULL, 10) - (count - 1);
  return decimal;
}

// The fewest digits that stand for a positive `real`, but for zeros at their end.
static struct decimal shortest_decimal(struct run *run, double real) {
  for (int count = isnormal(real) ? 15 : 1;; count++) {
    run_spend(run, 200);
    struct decimal decimal = round_to_digits(real, count);
    if (reads_back_as(decimal, real)) return decimal;
    // Floats are twice as dense below a power of two, so there the further neighbour may do.
    decimal.digits++;
    if (reads_back_as(decimal, real)) return decimal;
  }
}

static void print_real(struct run *run, struct buffer *output, double real) {
  if (signbit(real)) buffer_add(run, output, TEXT("-"));
  if (real == 0 || isinf(real)) {
    buffer_add(run, output, real ? TEXT("inf") : TEXT("0.0"));
    return;
  }
  struct decimal decimal = shortest_decimal(run, fabs(real));
  for (; decimal.digits % 10 == 0; decimal.digits /= 10) decimal.exponent++;
  char digits[24];
  int count = snprintf(digits, sizeof digits, "%" PRId64, decimal.digits);
  int point = count + decimal.exponent;
  static const char ZEROS[] = "0000000000000000";
  if (point < -3 || point > 16)
    buffer_print(run, output, "%c%s%se%+03d", *digits, count > 1 ? "." : "", digits + 1, point - 1);
  else if (point <= 0)
    buffer_print(run, output, "0.%.*s%s", -point, ZEROS, digits);
  else if (point >= count)
    buffer_print(run, output, "%s%.*s.0", digits, point - count, ZEROS);
  else
    buffer_print(run, output, "%.*s.%s", point, digits, digits + point);
}

void print_escape(struct run *run, struct buffer *output, int32_t character) {
  if (character <= 0xff)
    buffer_print(run, output, "\\x%02x", character);
  else
    buffer_print(run, output, character <= 0xffff ? "\\u%04x" : "\\U%08x", character);
}

static void print_quoted(struct run *run, struct buffer *output, struct text text) {
  char quote =
      memchr(text.start, '\'', text.size) && !memchr(text.start, '"', text.size) ? '"' : '\'';
  buffer_add_character(run, output, quote);
  while (text.size) {
    int32_t character = text_take(&text);
    if (character == quote || character == '\\')
      buffer_print(run, output, "\\%c", character);
    else if (character == '\t' || character == '\n' || character == '\r')
      buffer_print(run, output, "\\%c", "tn..r"[character - '\t']);
    else if (letter_is_printable(character))
      buffer_add_character(run, output, character);
    else
      print_escape(run, output, character);
  }
  buffer_add_character(run, output, quote);
}

static void print_items(struct run *run, struct buffer *output, const char *opening,
                        struct value source, const char *closing) {
  buffer_add(run, output, text_of(opening));
  struct cursor cursor = cursor_open(run, source);
  for (struct value item; cursor_next(run, &cursor, &item);) {
    if (cursor.position > 1) buffer_add(run, output, TEXT(", "));
    print_repr(run, output, item);
  }
  buffer_add(run, output, text_of(closing));
}

static void print_dict(struct run *run, struct buffer *output, const char *opening,
                       const struct dict *dict, const char *closing) {
  buffer_add(run, output, text_of(opening));
  for (size_t i = 0; i < dict->count; i++) {
    if (i) buffer_add(run, output, TEXT(", "));
    print_repr(run, output, dict->entries[i][0]);
    buffer_add(run, output, TEXT(": "));
    print_repr(run, output, dict->entries[i][1]);
  }
  buffer_add(run, output, text_of(closing));
}

static void print_range(struct run *run, struct buffer *output, struct range range) {
  buffer_print(run, output, "range(%d, %d", range.start, range.stop);
  if (range.step != 1) buffer_print(run, output, ", %d", range.step);
  buffer_add(run, output, TEXT(")"));
}

void print_repr(struct run *run, struct buffer *output, struct value value) {
  run_descend(run);
  switch (value.kind) {
  case KIND_UNDEFINED: buffer_add(run, output, TEXT("Undefined")); break;
  case KIND_NONE: buffer_add(run, output, TEXT("None")); break;
  case KIND_BOOLEAN: buffer_add(run, output, value.integer ? TEXT("True") : TEXT("False")); break;
  case KIND_INTEGER: buffer_print(run, output, "%" PRId64, value.integer); break;
  case KIND_FLOAT: print_real(run, output, value.real); break;
  case KIND_STRING:
    if (value.is_markup) buffer_add(run, output, TEXT("Markup("));
    print_quoted(run, output, value.text);
    if (value.is_markup) buffer_add(run, output, TEXT(")"));
    break;
  case KIND_LIST: print_items(run, output, "[", value, "]"); break;
  case KIND_TUPLE: print_items(run, output, "(", value, value.list.count == 1 ? ",)" : ")"); break;
  case KIND_RANGE: print_range(run, output, value.range); break;
  case KIND_DICT: print_dict(run, output, "{", value.dict, "}"); break;
  case KIND_KEYS: print_items(run, output, "dict_keys([", value, "])"); break;
  case KIND_VALUES: print_items(run, output, "dict_values([", value, "])"); break;
  case KIND_ITEMS: print_items(run, output, "dict_items([", value, "])"); break;
  case KIND_NAMESPACE: print_dict(run, output, "<Namespace {", value.dict, "}>"); break;
  // For most of these, Python prints an address.
  default: run_refuse(run, "printing %s", value_kind_name(value));
  }
  run_ascend(run);
}

void print_str(struct run *run, struct buffer *output, struct value value) {
  if (value.kind == KIND_STRING)
    buffer_add(run, output, value.text);
  else if (value.kind != KIND_UNDEFINED)
    print_repr(run, output, value);
}

struct value value_to_string(struct run *run, struct value value) {
  if (value.kind == KIND_STRING) return value;
  struct buffer printed = {0};
  print_str(run, &printed, value);
  return value_string(buffer_text(printed));
}

struct value value_escape(struct run *run, struct value value) {
  static const char *const ENTITIES[] = {
      ['"'] = "&#34;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;"};
  if (value.is_markup) return value;
  struct buffer escaped = {0};
  for (struct text rest = value_to_string(run, value).text; rest.size;) {
    int32_t character = text_take(&rest);
    if (character <= '>' && ENTITIES[character])
      buffer_add(run, &escaped, text_of(ENTITIES[character]));
    else
      buffer_add_character(run, &escaped, character);
  }
  return (struct value){.kind = KIND_STRING, .is_markup = true, .text = buffer_text(escaped)};
}
