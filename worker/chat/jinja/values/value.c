#include "worker/chat/jinja/values/value.h"

#include <math.h>

#include "worker/chat/jinja/values/dict.h"

struct value value_float(struct run *run, double real) {
  if (isnan(real)) run_refuse(run, "NaN");
  return (struct value){.kind = KIND_FLOAT, .real = real};
}

struct value value_range(struct run *run, int64_t start, int64_t stop, int64_t step) {
  if (start != (int32_t)start || stop != (int32_t)stop || step != (int32_t)step)
    run_refuse(run, "a range beyond 32 bits");
  if (step == 0) run_fail(run, "a range's step is zero");
  int64_t distance = step > 0 ? stop - start : start - stop;
  uint32_t count = distance > 0 ? CEIL_DIV(distance, llabs(step)) : 0;
  return (struct value){.kind = KIND_RANGE, .range = {start, stop, step, count}};
}

struct value value_sequence(enum kind kind, struct buffer items) {
  static const struct value NOTHING;
  const struct value *first = items.size ? (const struct value *)items.start : &NOTHING;
  return (struct value){.kind = kind, .list = {first, items.size / sizeof *first}};
}

bool value_is_true(struct value value) {
  if (value_is_whole(value)) return value.integer != 0;
  if (value_has_items(value)) return value.list.count > 0;
  if (value.kind == KIND_DICT || value_is_view(value)) return value.dict->count > 0;
  if (value.kind == KIND_FLOAT) return value.real != 0;
  if (value.kind == KIND_STRING) return value.text.size > 0;
  if (value.kind == KIND_RANGE) return value.range.count > 0;
  return value.kind > KIND_NONE;
}

size_t value_length(struct run *run, struct value value) {
  if (value_has_items(value)) return value.list.count;
  if (value.kind == KIND_DICT || value_is_view(value)) return value.dict->count;
  if (value.kind == KIND_STRING) return text_length(run, value.text);
  if (value.kind == KIND_RANGE) return value.range.count;
  if (value.kind == KIND_UNDEFINED) return 0;
  if (value.kind == KIND_LOOP) run_refuse(run, "`loop | length`");
  value_fail(run, "take the length of", value);
}

const char *value_kind_name(struct value value) {
  static const char *const NAMES[] = {
      [KIND_ABSENT] = "nothing",
      [KIND_UNDEFINED] = "an undefined value",
      [KIND_NONE] = "none",
      [KIND_BOOLEAN] = "a boolean",
      [KIND_INTEGER] = "an integer",
      [KIND_FLOAT] = "a float",
      [KIND_STRING] = "a string",
      [KIND_LIST] = "a list",
      [KIND_TUPLE] = "a tuple",
      [KIND_RANGE] = "a range",
      [KIND_DICT] = "a dict",
      [KIND_KEYS] = "a dict's keys",
      [KIND_VALUES] = "a dict's values",
      [KIND_ITEMS] = "a dict's items",
      [KIND_GENERATOR] = "a generator",
      [KIND_NAMESPACE] = "a namespace",
      [KIND_LOOP] = "a loop",
      [KIND_MACRO] = "a macro",
      [KIND_FUNCTION] = "a function",
  };
  return NAMES[value.kind];
}

void value_fail(struct run *run, const char *action, struct value value) {
  if (value.is_forbidden) run_fail(run, "the sandbox forbids '%.*s'", TEXT_SHOWN(value.text));
  if (value.kind == KIND_UNDEFINED) run_fail(run, "'%.*s' is undefined", TEXT_SHOWN(value.text));
  run_fail(run, "cannot %s %s", action, value_kind_name(value));
}

int64_t value_as_integer(struct run *run, struct value value) {
  if (!value_is_whole(value)) value_fail(run, "take for an integer", value);
  return value.integer;
}

struct text value_as_text(struct run *run, struct value value) {
  if (value.kind != KIND_STRING) value_fail(run, "take for a string", value);
  return value.text;
}

double value_as_real(struct run *run, struct value value) {
  if (!value_is_number(value)) value_fail(run, "take for a number", value);
  return value.kind == KIND_FLOAT ? value.real : (double)value.integer;
}
