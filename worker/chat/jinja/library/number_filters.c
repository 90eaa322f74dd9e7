// The filters that make a number.
#include <math.h>

#include "worker/chat/jinja/library/tables.h"
#include "worker/chat/jinja/values/arithmetic.h"
#include "worker/chat/jinja/values/number.h"

enum { MAX_ROUNDED_DIGITS = 100, MAX_POWER_OF_TEN = 15 };

static struct value whole_part(struct run *run, double real) {
  if (real < -0x1p63 || real >= 0x1p63) run_refuse(run, "an integer beyond 64 bits");
  return value_integer((int64_t)real);
}

// Absent for what is neither a number nor the text of one.
static struct value read_float(struct run *run, struct value value) {
  if (value.kind == KIND_STRING) return number_read_float(run, value.text);
  if (value.kind != KIND_UNDEFINED && !value_is_number(value)) return VALUE_ABSENT;
  return value_float(run, value_as_real(run, value));
}

static struct value to_float(const struct call *call) {
  struct value result = read_float(call->run, call->self);
  return result.kind == KIND_ABSENT ? call_argument(call, 0, value_float(call->run, 0)) : result;
}

static struct value to_integer(const struct call *call) {
  struct value self = call->self, base = call_argument(call, 1, value_integer(10));
  if (value_is_whole(self)) return value_integer(self.integer);
  if (self.kind == KIND_STRING && value_is_whole(base) && base.integer >= 0 && base.integer != 1 &&
      base.integer <= 36) {
    struct value integer = number_read_integer(call->run, self.text, base.integer);
    if (integer.kind != KIND_ABSENT) return integer;
  }
  struct value real = read_float(call->run, self);
  if (real.kind == KIND_ABSENT) return call_argument(call, 0, value_integer(0));
  return whole_part(call->run, real.real);
}

static struct value absolute(const struct call *call) {
  struct value self = value_affirm(call->run, call->self);
  return signbit(value_as_real(call->run, self)) ? value_negate(call->run, self) : self;
}

// Python rounds the float's exact value, a tie to even, and so does printf.
static struct value round_to_nearest(struct run *run, struct value number, int digits) {
  if (value_is_whole(number)) return number;
  struct buffer printed = {0};
  run_spend(run, 200);
  buffer_print(run, &printed, "%.*f", digits, number.real);
  return number_read_float(run, buffer_text(printed));
}

static struct value round_number(const struct call *call) {
  struct run *run = call->run;
  struct value number = value_affirm(run, call->self);
  struct text method = value_as_text(run, call_argument(call, 1, value_string(TEXT("common"))));
  bool is_nearest = text_is(method, "common");
  if (!text_is_among(method, "common ceil floor")) run_fail(run, "wrong arguments for 'round'");
  struct value digits = call_argument(call, 0, value_integer(0));
  if (!value_is_whole(digits) || digits.integer < 0 ||
      digits.integer > (is_nearest ? MAX_ROUNDED_DIGITS : MAX_POWER_OF_TEN))
    run_refuse(run, "'round' to such a precision");
  if (is_nearest) return round_to_nearest(run, number, digits.integer);
  struct value scale = value_operate(run, OPERATION_POWER, value_integer(10), digits);
  struct value scaled = value_operate(run, OPERATION_MULTIPLY, number, scale);
  if (scaled.kind == KIND_FLOAT)
    scaled = whole_part(run, text_is(method, "ceil") ? ceil(scaled.real) : floor(scaled.real));
  return value_operate(run, OPERATION_DIVIDE, scaled, scale);
}

const struct builtin NUMBER_FILTERS[] = {
    {"int", to_integer, "?default ?base", 0},
    {"float", to_float, "?default", 0},
    {"abs", absolute, "", 0},
    {"round", round_number, "?precision ?method", 0},
    {0},
};
