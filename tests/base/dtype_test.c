// dtype_convert against the formats' definition, worked out in double arithmetic.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>

#include "worker/base/dtype.h"
#include "worker/base/numbers.h"

enum { PATTERNS = 1 << 16, SIGN = 1 << 15 };

static const struct format {
  enum dtype dtype;
  int fraction_bits, bias;
  uint16_t infinity;
} FORMATS[] = {{DTYPE_BF16, 7, 127, 0x7f80}, {DTYPE_F16, 10, 15, 0x7c00}};

// The pattern of infinity gives the power of two after the largest finite value.
static double magnitude_of(const struct format *format, int bits) {
  int exponent = bits >> format->fraction_bits, one = 1 << format->fraction_bits;
  int significand = bits % one + (exponent ? one : 0);
  return ldexp(significand, MAX(exponent, 1) - format->bias - format->fraction_bits);
}

static double value_of(const struct format *format, int bits) {
  int unsigned_bits = bits & ~SIGN;
  if (unsigned_bits > format->infinity) return NAN;
  double size = unsigned_bits == format->infinity ? INFINITY : magnitude_of(format, unsigned_bits);
  return bits & SIGN ? -size : size;
}

// The nearest pattern, found by bisection. A tie goes to the even one.
static int nearest(const struct format *format, double value) {
  int low = 0, high = format->infinity;
  while (high - low > 1) {
    int middle = (low + high) / 2;
    *(magnitude_of(format, middle) <= fabs(value) ? &low : &high) = middle;
  }
  double tie = (magnitude_of(format, low) + magnitude_of(format, high)) / 2;
  int up = fabs(value) > tie || (fabs(value) == tie && low % 2);
  return (up ? high : low) | (signbit(value) ? SIGN : 0);
}

static void assert_rounded(const struct format *format, double value, uint16_t bits) {
  if (isnan(value) ? !isnan(value_of(format, bits)) : bits != nearest(format, value))
    fail_msg("%a became %s 0x%04x", value, dtype_name(format->dtype), bits);
}

static void assert_narrowing(const float *values, size_t count) {
  static uint16_t narrow[PATTERNS];
  for (const struct format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
    dtype_convert(narrow, format->dtype, values, DTYPE_F32, count);
    for (size_t i = 0; i < count; i++) assert_rounded(format, values[i], narrow[i]);
  }
}

static const uint16_t *all_patterns(void) {
  static uint16_t patterns[PATTERNS];
  for (int bits = 0; bits < PATTERNS; bits++) patterns[bits] = (uint16_t)bits;
  return patterns;
}

static void every_pattern_widens_exactly(void **state) {
  (void)state;
  static float wide[PATTERNS];
  for (const struct format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
    dtype_convert(wide, DTYPE_F32, all_patterns(), format->dtype, PATTERNS);
    for (int bits = 0; bits < PATTERNS; bits++) {
      double expected = value_of(format, bits);
      bool same = wide[bits] == expected && !signbit(wide[bits]) == !signbit(expected);
      if (isnan(expected) ? !isnan(wide[bits]) : !same)
        fail_msg("%s 0x%04x became %a", dtype_name(format->dtype), bits, wide[bits]);
    }
    assert_narrowing(wide, PATTERNS);
  }
}

static void every_tie_and_its_neighbours_round_to_nearest_even(void **state) {
  (void)state;
  static float ties[PATTERNS], below[PATTERNS], above[PATTERNS];
  for (const struct format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
    size_t count = 2 * (size_t)format->infinity;
    for (size_t i = 0; i < count; i++) {
      int bits = (int)(i / 2);
      double tie = (magnitude_of(format, bits) + magnitude_of(format, bits + 1)) / 2;
      ties[i] = (float)(i % 2 ? -tie : tie);
      below[i] = nextafterf(ties[i], -INFINITY);
      above[i] = nextafterf(ties[i], INFINITY);
    }
    assert_narrowing(ties, count);
    assert_narrowing(below, count);
    assert_narrowing(above, count);
  }
}

static void extremes_narrow(void **state) {
  (void)state;
  // Cutting off the low bits would turn the first NaN into infinity, and rounding up the last to 0.
  const union {
    uint32_t bits[3];
    float values[3];
  } nans = {.bits = {0x7f800001, 0x7fffffff, 0xffffffff}};
  const float extremes[] = {FLT_MAX, -FLT_MAX, FLT_MIN, FLT_TRUE_MIN, -FLT_TRUE_MIN};
  assert_narrowing(nans.values, COUNT_OF(nans.values));
  assert_narrowing(extremes, COUNT_OF(extremes));
}

static void every_pattern_converts_between_the_narrow_formats(void **state) {
  (void)state;
  static uint16_t converted[PATTERNS];
  enum { ODD_COUNT = PATTERNS - 1, GUARD = 0x1234 };
  for (const struct format *from = FORMATS; from < FORMATS + COUNT_OF(FORMATS); from++) {
    for (const struct format *to = FORMATS; to < FORMATS + COUNT_OF(FORMATS); to++) {
      converted[ODD_COUNT] = GUARD;
      dtype_convert(converted, to->dtype, all_patterns(), from->dtype, ODD_COUNT);
      for (int bits = 0; bits < ODD_COUNT; bits++)
        assert_rounded(to, value_of(from, bits), converted[bits]);
      assert_int_equal(converted[ODD_COUNT], GUARD);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_pattern_widens_exactly),
      cmocka_unit_test(every_tie_and_its_neighbours_round_to_nearest_even),
      cmocka_unit_test(extremes_narrow),
      cmocka_unit_test(every_pattern_converts_between_the_narrow_formats),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
