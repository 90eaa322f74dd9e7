// The methods of a string that change its letters or its ends, or ask about them.
#include "worker/chat/jinja/library/tables.h"
#include "worker/chat/jinja/values/cursor.h"
#include "worker/chat/jinja/values/format.h"
#include "worker/chat/jinja/values/letters.h"

// Markup's form of such a method escapes its arguments.
static struct text plain_self(const struct call *call, const char *method) {
  if (call->self.is_markup) run_refuse(call->run, "'%s' of a string that is marked safe", method);
  return call->self.text;
}

static struct value strip(const struct call *call) {
  bool has_characters = value_is_given(call->arguments[0]);
  struct text characters = has_characters ? call_text(call, 0) : TEXT("");
  return value_string_like(call->self, text_strip(call->run, call->self.text, call->variant,
                                                  has_characters ? &characters : NULL));
}

static struct value change_case(const struct call *call) {
  return value_string_like(call->self, letters_in_case(call->run, call->self.text, call->variant));
}

static struct value has_case(const struct call *call) {
  return value_boolean(letters_have_case(call->run, call->self.text, call->variant));
}

enum class { SPACE, ALPHABETIC, ALPHANUMERIC, DECIMAL, DIGIT, ASCII, PRINTABLE };

static bool is_of_class(struct run *run, int32_t character, enum class class) {
  switch (class) {
  case SPACE: return letter_is_space(character);
  case ALPHABETIC: return letter_is_alphabetic(character);
  case ALPHANUMERIC: return letter_is_alphabetic(character) || letter_is_numeral(character);
  case ASCII: return character < 0x80;
  case PRINTABLE: return letter_is_printable(character);
  default:
    if (class == DIGIT && letter_is_numeral(character) && !letter_is_decimal(character))
      run_refuse(run, "'isdigit' of U+%04X", character);
    return letter_is_decimal(character);
  }
}

static struct value is_all(const struct call *call) {
  for (struct text rest = call->self.text; rest.size; run_spend(call->run, 2))
    if (!is_of_class(call->run, text_take(&rest), call->variant)) return value_boolean(false);
  return value_boolean(call->self.text.size || call->variant >= ASCII);
}

// The variant says which sides are padded.
static struct value pad(const struct call *call) {
  struct run *run = call->run;
  struct text fill = value_as_text(run, call_argument(call, 1, value_string(TEXT(" "))));
  if (text_length(run, fill) != 1) run_fail(run, "padding must be one character");
  if (!text_is(fill, " ")) plain_self(call, "padding");
  int64_t width = call_integer(call, 0, 0), length = text_length(run, call->self.text);
  int64_t total = MAX(width, length) - length;
  int64_t left = call->variant == TEXT_BOTH_SIDES ? total / 2 + (total & width & 1)
                 : call->variant == TEXT_LEFT     ? total
                                                  : 0;
  struct buffer padded = {0};
  buffer_repeat(run, &padded, fill, left);
  buffer_add(run, &padded, call->self.text);
  buffer_repeat(run, &padded, fill, total - left);
  return value_string_like(call->self, buffer_text(padded));
}

static struct value zfill(const struct call *call) {
  struct text rest = call->self.text;
  int64_t width = call_integer(call, 0, 0), length = text_length(call->run, rest);
  struct buffer padded = {0};
  char sign = text_take_one_of(&rest, "+-");
  if (sign) buffer_add_character(call->run, &padded, sign);
  buffer_repeat(call->run, &padded, TEXT("0"), MAX(width, length) - length);
  buffer_add(call->run, &padded, rest);
  return value_string_like(call->self, buffer_text(padded));
}

static struct value remove_affix(const struct call *call) {
  struct text text = call->self.text, affix = call_text(call, 0);
  run_scan(call->run, affix.size);
  if (call->variant == TEXT_LEFT && text_starts_with(text, affix))
    text = text_from(text, affix.size);
  if (call->variant == TEXT_RIGHT && text_ends_with(text, affix)) text.size -= affix.size;
  return value_string_like(call->self, text);
}

static struct value replace(const struct call *call) {
  struct run *run = call->run;
  struct text rest = plain_self(call, "replace"), old = call_text(call, 0),
              new = call_text(call, 1);
  struct buffer result = {0};
  // A negative count has no end, and an empty string is found between any two characters.
  for (uint64_t count = call_integer(call, 2, -1); count; count--) {
    size_t offset = text_find(run, rest, old);
    if (offset == TEXT_NOT_FOUND) break;
    buffer_add(run, &result, text_before(rest, offset));
    buffer_add(run, &result, new);
    rest = text_from(rest, offset + old.size);
    if (old.size) continue;
    if (!rest.size) break;
    buffer_add_character(run, &result, text_take(&rest));
  }
  if (!result.size) return value_string(rest);
  buffer_add(run, &result, rest);
  return value_string(buffer_text(result));
}

static struct value join(const struct call *call) {
  struct text separator = plain_self(call, "join");
  struct list items = value_to_list(call->run, call->arguments[0]).list;
  run_spend(call->run, items.count);
  struct buffer result = {0};
  for (size_t i = 0; i < items.count; i++) {
    if (i) buffer_add(call->run, &result, separator);
    buffer_add(call->run, &result, value_as_text(call->run, items.items[i]));
  }
  return value_string(buffer_text(result));
}

static struct value format(const struct call *call) {
  return value_string(
      format_braces(call->run, plain_self(call, "format"), call->all.positional, &call->all.named));
}

const struct builtin STRING_METHODS[] = {
    {"strip", strip, "?-", TEXT_BOTH_SIDES},
    {"lstrip", strip, "?-", TEXT_LEFT},
    {"rstrip", strip, "?-", TEXT_RIGHT},
    {"replace", replace, "- - ?-", 0},
    {"join", join, "-", 0},
    {"format", format, "*", 0},
    {"lower", change_case, "", CASE_LOWER},
    {"upper", change_case, "", CASE_UPPER},
    {"title", change_case, "", CASE_TITLE},
    {"capitalize", change_case, "", CASE_CAPITALIZED},
    {"removeprefix", remove_affix, "-", TEXT_LEFT},
    {"removesuffix", remove_affix, "-", TEXT_RIGHT},
    {"center", pad, "- ?-", TEXT_BOTH_SIDES},
    {"ljust", pad, "- ?-", TEXT_RIGHT},
    {"rjust", pad, "- ?-", TEXT_LEFT},
    {"zfill", zfill, "-", 0},
    {"islower", has_case, "", CASE_LOWER},
    {"isupper", has_case, "", CASE_UPPER},
    {"isspace", is_all, "", SPACE},
    {"isalpha", is_all, "", ALPHABETIC},
    {"isalnum", is_all, "", ALPHANUMERIC},
    {"isdecimal", is_all, "", DECIMAL},
    {"isdigit", is_all, "", DIGIT},
    {"isascii", is_all, "", ASCII},
    {"isprintable", is_all, "", PRINTABLE},
    {0},
};
