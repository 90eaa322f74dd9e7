#include "worker/chat/jinja/values/arithmetic.h"

#include <math.h>

#include "worker/chat/jinja/values/format.h"
#include "worker/chat/jinja/values/print.h"

#define MAX_EXACT_INTEGER (INT64_C(1) << 53)

static void check_overflow(struct run *run, bool has_overflowed) {
  if (has_overflowed) run_refuse(run, "an integer beyond 64 bits");
}

static double real_power(struct run *run, double base, double exponent) {
  double result = pow(base, exponent);
  if (isnan(result)) run_refuse(run, "a complex number");
  if (isinf(result) && isfinite(base) && isfinite(exponent)) run_fail(run, "a power overflows");
  return result;
}

// A remainder takes the divisor's sign, so a quotient rounds down.
static double real_floor_divide(struct run *run, double a, double b, double *remainder) {
  run_spend(run, 500); // fmod may take a turn for each bit of the quotient.
  *remainder = fmod(a, b);
  double quotient = (a - *remainder) / b;
  if (*remainder == 0) {
    *remainder = copysign(0, b);
  } else if ((*remainder < 0) != (b < 0)) {
    *remainder += b;
    quotient -= 1;
  }
  if (quotient == 0) return copysign(0, a / b);
  return floor(quotient) + (quotient - floor(quotient) > 0.5);
}

static double operate_on_reals(struct run *run, enum operation operation, double a, double b) {
  double remainder;
  switch (operation) {
  case OPERATION_ADD: return a + b;
  case OPERATION_SUBTRACT: return a - b;
  case OPERATION_MULTIPLY: return a * b;
  case OPERATION_DIVIDE: return a / b;
  case OPERATION_FLOOR_DIVIDE: return real_floor_divide(run, a, b, &remainder);
  case OPERATION_MODULO: real_floor_divide(run, a, b, &remainder); return remainder;
  default: return real_power(run, a, b);
  }
}

static int64_t integer_power(struct run *run, int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent; exponent /= 2) {
    run_spend(run, 1);
    if (exponent % 2) check_overflow(run, __builtin_mul_overflow(result, base, &result));
    if (exponent > 1) check_overflow(run, __builtin_mul_overflow(base, base, &base));
  }
  return result;
}

static int64_t operate_on_integers(struct run *run, enum operation operation, int64_t a,
                                   int64_t b) {
  if (operation == OPERATION_POWER) return integer_power(run, a, b);
  __int128 wide = a;
  if (operation == OPERATION_ADD) {
    wide += b;
  } else if (operation == OPERATION_SUBTRACT) {
    wide -= b;
  } else if (operation == OPERATION_MULTIPLY) {
    wide *= b;
  } else {
    __int128 quotient = wide / b - (wide % b != 0 && (a < 0) != (b < 0));
    wide = operation == OPERATION_MODULO ? wide - quotient * b : quotient;
  }
  check_overflow(run, wide != (int64_t)wide);
  return wide;
}

static bool fits_float(int64_t integer) {
  return integer >= -MAX_EXACT_INTEGER && integer <= MAX_EXACT_INTEGER;
}

static struct value operate_on_numbers(struct run *run, enum operation operation, struct value a,
                                       struct value b) {
  if (operation >= OPERATION_DIVIDE && operation <= OPERATION_MODULO && !value_is_true(b))
    run_fail(run, "division by zero");
  if (value_is_whole(a) && value_is_whole(b)) {
    if (operation != OPERATION_DIVIDE && !(operation == OPERATION_POWER && b.integer < 0))
      return value_integer(operate_on_integers(run, operation, a.integer, b.integer));
    if (!fits_float(a.integer) || !fits_float(b.integer))
      run_refuse(run, "dividing integers beyond 53 bits");
  }
  double real = operate_on_reals(run, operation, value_as_real(run, a), value_as_real(run, b));
  return value_float(run, real);
}

// The bytes of a string, or those of a list's items.
static struct text contents(struct value value) {
  if (value.kind == KIND_STRING) return value.text;
  return (struct text){(const char *)value.list.items, value.list.count * sizeof value};
}

static struct value with_contents(struct value like, struct buffer buffer) {
  if (like.kind == KIND_STRING) return value_string_like(like, buffer_text(buffer));
  return value_sequence(like.kind, buffer);
}

// Templates build text with `ns.out = ns.out + more`. So that this takes linear time and memory, a
// sum has room after it, which the first to add to it takes.
static struct value concatenate(struct run *run, struct value a, struct value b) {
  struct buffer *room = a.room;
  if (!room || room->size != contents(a).size) {
    room = RUN_NEW(run, struct buffer, 1);
    buffer_add(run, room, contents(a));
  }
  buffer_add(run, room, contents(b));
  struct value sum = with_contents(a, *room);
  sum.room = room;
  return sum;
}

static struct value repeat(struct run *run, struct value sequence, int64_t count) {
  struct buffer result = {0};
  buffer_repeat(run, &result, contents(sequence), count);
  return with_contents(sequence, result);
}

static bool is_sequence(struct value value) {
  return value.kind == KIND_STRING || value_has_items(value);
}

struct value value_operate(struct run *run, enum operation operation, struct value a,
                           struct value b) {
  static const char *const SIGNS[] = {"+", "-", "*", "/", "//", "%", "**"};
  if (operation == OPERATION_JOIN) {
    struct value joined = concatenate(run, value_to_string(run, a), value_to_string(run, b));
    joined.is_markup = false;
    return joined;
  }
  if (value_is_number(a) && value_is_number(b)) return operate_on_numbers(run, operation, a, b);
  if (operation == OPERATION_ADD && is_sequence(a) && a.kind == b.kind) {
    if (!a.is_markup && !b.is_markup) return concatenate(run, a, b);
    return concatenate(run, value_escape(run, a), value_escape(run, b));
  }
  if (operation == OPERATION_MULTIPLY) {
    if (is_sequence(a) && value_is_whole(b)) return repeat(run, a, b.integer);
    if (is_sequence(b) && value_is_whole(a)) return repeat(run, b, a.integer);
  }
  if (operation == OPERATION_MODULO && a.kind == KIND_STRING) return format_percent(run, a, b);
  if (operation == OPERATION_SUBTRACT && (value_is_view(a) || value_is_view(b)))
    run_refuse(run, "subtracting views of dicts");
  if (a.kind == KIND_UNDEFINED || b.kind == KIND_UNDEFINED)
    value_fail(run, "use", a.kind == KIND_UNDEFINED ? a : b);
  run_fail(run, "cannot apply %s to %s and %s", SIGNS[operation], value_kind_name(a),
           value_kind_name(b));
}

struct value value_negate(struct run *run, struct value number) {
  if (!value_is_whole(number)) return value_float(run, -value_as_real(run, number));
  return value_integer(operate_on_integers(run, OPERATION_SUBTRACT, 0, number.integer));
}

struct value value_affirm(struct run *run, struct value number) {
  if (!value_is_whole(number)) return value_float(run, value_as_real(run, number));
  return value_integer(number.integer);
}
