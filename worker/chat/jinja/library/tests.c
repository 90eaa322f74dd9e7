// What may follow `is`.
#include "worker/chat/jinja/library/library.h"
#include "worker/chat/jinja/library/tables.h"
#include "worker/chat/jinja/values/arithmetic.h"
#include "worker/chat/jinja/values/compare.h"
#include "worker/chat/jinja/values/cursor.h"
#include "worker/chat/jinja/values/letters.h"
#include "worker/chat/jinja/values/print.h"

#define ONE(kind) (1 << KIND_##kind)

// The variant is a set of kinds.
static struct value has_kind(const struct call *call) {
  return value_boolean(call->variant >> call->self.kind & 1);
}

static struct value is_boolean(const struct call *call) {
  return value_boolean(call->self.kind == KIND_BOOLEAN && call->self.integer == call->variant);
}

static struct value is_iterable(const struct call *call) {
  return value_boolean(cursor_can_open(call->self));
}

static struct value is_escaped(const struct call *call) {
  return value_boolean(call->self.is_markup);
}

static struct value has_case(const struct call *call) {
  struct text text = value_to_string(call->run, call->self).text;
  return value_boolean(letters_have_case(call->run, text, call->variant));
}

// The variant is the remainder.
static struct value has_remainder(const struct call *call) {
  struct value divisor = call_argument(call, 0, value_integer(2));
  struct value remainder = value_operate(call->run, OPERATION_MODULO, call->self, divisor);
  return value_boolean(value_equal(call->run, remainder, value_integer(call->variant)));
}

static struct value compares(const struct call *call) {
  return value_boolean(value_compare(call->run, call->variant, call->self, call->arguments[0]));
}

static struct value is_same(const struct call *call) {
  struct value a = call->self, b = call->arguments[0];
  if (a.kind != b.kind || !value_equal(call->run, a, b)) return value_boolean(false);
  if (a.kind == KIND_DICT) return value_boolean(a.dict == b.dict);
  // Whether two equal strings or numbers are one object is an accident of Python's.
  if (a.kind == KIND_UNDEFINED || (a.kind > KIND_BOOLEAN && a.kind < KIND_DICT))
    run_refuse(call->run, "'sameas' on %s", value_kind_name(a));
  return value_boolean(true);
}

// The variant says whether a filter is meant, or a test.
static struct value names_builtin(const struct call *call) {
  struct text name = value_as_text(call->run, call->self);
  run_spend(call->run, 100);
  return value_boolean(call->variant ? library_filter(name) : library_test(name));
}

const struct builtin JINJA_TESTS[] = {
    {"defined", has_kind, "", ~ONE(UNDEFINED)},
    {"undefined", has_kind, "", ONE(UNDEFINED)},
    {"none", has_kind, "", ONE(NONE)},
    {"boolean", has_kind, "", ONE(BOOLEAN)},
    {"integer", has_kind, "", ONE(INTEGER)},
    {"float", has_kind, "", ONE(FLOAT)},
    {"number", has_kind, "", ONE(BOOLEAN) | ONE(INTEGER) | ONE(FLOAT)},
    {"string", has_kind, "", ONE(STRING)},
    {"mapping", has_kind, "", ONE(DICT)},
    {"sequence", has_kind, "",
     ONE(UNDEFINED) | ONE(STRING) | ONE(LIST) | ONE(TUPLE) | ONE(RANGE) | ONE(DICT)},
    {"callable", has_kind, "", ONE(UNDEFINED) | ONE(LOOP) | ONE(MACRO) | ONE(FUNCTION)},
    {"true", is_boolean, "", true},
    {"false", is_boolean, "", false},
    {"iterable", is_iterable, "", 0},
    {"escaped", is_escaped, "", 0},
    {"lower", has_case, "", CASE_LOWER},
    {"upper", has_case, "", CASE_UPPER},
    {"even", has_remainder, "", 0},
    {"odd", has_remainder, "", 1},
    {"divisibleby", has_remainder, "num", 0},
    {"eq equalto ==", compares, "-", COMPARE_EQUAL},
    {"ne !=", compares, "-", COMPARE_UNEQUAL},
    {"lt lessthan <", compares, "-", COMPARE_LESS},
    {"le <=", compares, "-", COMPARE_AT_MOST},
    {"gt greaterthan >", compares, "-", COMPARE_GREATER},
    {"ge >=", compares, "-", COMPARE_AT_LEAST},
    {"in", compares, "seq", COMPARE_IN},
    {"sameas", is_same, "other", 0},
    {"filter", names_builtin, "", true},
    {"test", names_builtin, "", false},
    {0},
};
