#include "worker/chat/jinja/values/format.h"

#include <math.h>

#include "worker/chat/jinja/values/print.h"

enum { MAX_PRECISION = 100 };

struct field {
  char side; // Where a short value goes: '<', '>', '0' after the sign and zeros, or 0 by its kind.
  int64_t width, precision; // -1 for none.
  char type;                // 's', 'r', 'd' or 'f'; 0 for whatever suits the value.
};

// -1 if there are no digits.
static int64_t take_count(struct text *rest) {
  int64_t count = -1;
  for (char digit; (digit = text_take_one_of(rest, "0123456789"));)
    count = MIN(10 * MAX(count, 0) + (digit - '0'), INT32_MAX);
  return count;
}

// [width][.precision][type]
static struct field take_field(struct text *rest, char side, const char *types) {
  struct field field = {.side = side, .width = take_count(rest), .precision = -1};
  if (text_skip(rest, ".")) field.precision = take_count(rest);
  if (field.precision < 0 && rest->start[-1] == '.') return (struct field){.type = '?'};
  field.type = text_take_one_of(rest, types);
  return field;
}

static struct text convert(struct run *run, struct field field, struct value value) {
  struct buffer result = {0};
  if (field.type == 'd') {
    if (field.precision >= 0 || value.kind == KIND_FLOAT)
      run_refuse(run, "this format of a number");
    print_str(run, &result, value_integer(value_as_integer(run, value)));
  } else if (field.type == 'f') {
    double real = value_as_real(run, value);
    if (field.precision > MAX_PRECISION || isinf(real)) run_refuse(run, "this format of a number");
    run_spend(run, 200);
    buffer_print(run, &result, "%.*f", field.precision < 0 ? 6 : (int)field.precision, real);
  } else {
    (field.type == 'r' ? print_repr : print_str)(run, &result, value);
    if (field.precision >= 0) result.size = text_offset(run, buffer_text(result), field.precision);
  }
  return buffer_text(result);
}

static void add_field(struct run *run, struct buffer *output, struct field field,
                      struct value value) {
  struct text text = convert(run, field, value);
  int64_t padding = field.width - (int64_t)text_length(run, text);
  if (field.side == '0' && text_skip(&text, "-")) buffer_add(run, output, TEXT("-"));
  if (field.side != '<')
    buffer_repeat(run, output, text_of(field.side == '0' ? "0" : " "), padding);
  buffer_add(run, output, text);
  if (field.side == '<') buffer_repeat(run, output, TEXT(" "), padding);
}

static bool is_numeric(struct field field) {
  return field.type == 'd' || field.type == 'f';
}

// What comes before the next `mark`, which is skipped.
static struct text take_until(struct run *run, struct text *rest, const char *mark) {
  size_t offset = text_find(run, *rest, text_of(mark));
  if (offset == TEXT_NOT_FOUND) run_fail(run, "a format lacks its '%s'", mark);
  struct text taken = text_before(*rest, offset);
  *rest = text_from(*rest, offset + 1);
  return taken;
}

static struct value find_named(struct run *run, const struct dict *named, struct text name) {
  struct value value = dict_get(run, named, value_string(name));
  if (value.kind == KIND_ABSENT)
    run_fail(run, "a format has no value for '%.*s'", TEXT_SHOWN(name));
  return value;
}

static struct value find_positional(struct run *run, struct list positional, size_t index) {
  if (index >= positional.count) run_fail(run, "a format has too few values");
  return positional.items[index];
}

static struct field take_percent_field(struct run *run, struct text *rest) {
  struct text start = *rest;
  char flag = text_take_one_of(rest, "-0");
  struct field field = take_field(rest, flag == '-' ? '<' : '>', "srdif");
  if (!field.type || field.type == '?') run_refuse(run, "the format '%%%.*s'", TEXT_SHOWN(start));
  if (field.type == 'i') field.type = 'd';
  if (flag == '0' && is_numeric(field)) field.side = '0';
  return field;
}

struct value format_percent(struct run *run, struct value pattern, struct value values) {
  if (pattern.is_markup) run_refuse(run, "formatting a string that is marked safe");
  struct list positional = values.kind == KIND_TUPLE ? values.list : (struct list){&values, 1};
  size_t used_count = 0;
  struct buffer output = {0};
  for (struct text rest = pattern.text; rest.size;) {
    int32_t character = text_take(&rest);
    if (character != '%' || text_skip(&rest, "%")) {
      buffer_add_character(run, &output, character);
      continue;
    }
    struct value value;
    if (text_skip(&rest, "(")) {
      if (values.kind != KIND_DICT) value_fail(run, "fill a format's names from", values);
      value = find_named(run, values.dict, take_until(run, &rest, ")"));
      used_count = 1;
    } else {
      value = find_positional(run, positional, used_count++);
    }
    add_field(run, &output, take_percent_field(run, &rest), value);
  }
  // Python takes whatever has items for a mapping, which need not be used.
  bool may_be_unused = values.kind == KIND_DICT || values.kind == KIND_LIST ||
                       values.kind == KIND_RANGE || values.kind == KIND_UNDEFINED;
  if (used_count < positional.count && !may_be_unused)
    run_fail(run, "a format has too many values");
  return value_string(buffer_text(output));
}

// What follows the value's name: [!r or !s][:[<, > or 0][width][.precision][type]]
static void add_brace_field(struct run *run, struct buffer *output, struct text rest,
                            struct value value) {
  struct text whole = rest;
  struct field field = {.width = -1, .precision = -1, .type = 's'};
  if (text_skip(&rest, "!r"))
    value = value_string(convert(run, (struct field){.precision = -1, .type = 'r'}, value));
  else if (text_skip(&rest, "!s"))
    value = value_to_string(run, value);
  if (text_skip(&rest, ":") && rest.size) {
    char side = text_take_one_of(&rest, "<>");
    if (text_starts_with(rest, TEXT("0"))) side = side ? '?' : '0';
    field = take_field(&rest, side, "sdf");
    if (!field.type) field.type = value_is_whole(value) ? 'd' : 's';
    if (!side) field.side = is_numeric(field) ? '>' : '<';
    if (field.type == 's' && (value.kind != KIND_STRING || side == '0')) field.type = '?';
  }
  if (rest.size || field.type == '?' || field.side == '?')
    run_refuse(run, "the format '%.*s' for %s", TEXT_SHOWN(whole), value_kind_name(value));
  add_field(run, output, field, value);
}

struct text format_braces(struct run *run, struct text pattern, struct list positional,
                          const struct dict *named) {
  struct buffer output = {0};
  size_t unnumbered_count = 0, numbered_count = 0;
  for (struct text rest = pattern; rest.size;) {
    int32_t character = text_take(&rest);
    if (character == '}' && !text_skip(&rest, "}")) run_fail(run, "a format has a single '}'");
    if (character != '{' || text_skip(&rest, "{")) {
      buffer_add_character(run, &output, character);
      continue;
    }
    struct text field = take_until(run, &rest, "}"), name = {field.start, 0};
    while (name.size < field.size && !strchr("!:.[{", field.start[name.size])) name.size++;
    struct text after_digits = name;
    int64_t index = take_count(&after_digits);
    struct value value = after_digits.size ? find_named(run, named, name)
                         : index < 0       ? find_positional(run, positional, unnumbered_count++)
                                           : find_positional(run, positional, index);
    numbered_count += index >= 0 && !after_digits.size;
    if (numbered_count && unnumbered_count) run_fail(run, "a format mixes {} with {0}");
    add_brace_field(run, &output, text_from(field, name.size), value);
  }
  return buffer_text(output);
}
