// E4M3 against its definition, and rounding against the bound that its scales promise.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>

#include "worker/base/codes.h"

enum { LARGEST = 0x7e, SIGN = 0x80, COLUMNS = 300 };

static const struct format FP8 = {FORMAT_FP8, 0, DTYPE_F32}, INT4 = {FORMAT_INT4, 128, DTYPE_BF16};

static float value_of(int code) {
  return ldexpf((float)(code % 8 + (code < 8 ? 0 : 8)), MAX(code / 8, 1) - 10);
}

static float widen(int code) {
  float value;
  fp8_widen(&value, &(uint8_t){(uint8_t)code}, 1, 2);
  return value / 2;
}

static int narrow(float value) {
  uint8_t code;
  fp8_narrow(&code, &(float){value * 2}, 1, 2);
  return code;
}

static void every_code_widens_exactly(void **state) {
  (void)state;
  for (int code = 0; code <= LARGEST; code++)
    assert_true(widen(code) == value_of(code) && widen(code | SIGN) == -value_of(code));
  assert_true(widen(LARGEST) == FP8_MAX && isnan(widen(0x7f)) && isnan(widen(0xff)));
}

static void ties_round_to_even_and_the_large_saturate(void **state) {
  (void)state;
  for (int code = 0; code < LARGEST; code++) {
    float tie = (value_of(code) + value_of(code + 1)) / 2;
    assert_int_equal(narrow(nextafterf(tie, 0)), code);
    assert_int_equal(narrow(-tie), (code + code % 2) | SIGN);
    assert_int_equal(narrow(nextafterf(tie, INFINITY)), code + 1);
  }
  assert_int_equal(narrow(500), LARGEST);
  assert_int_equal(narrow(-INFINITY), LARGEST | SIGN);
  assert_true(isnan(widen(narrow(NAN))));
}

static void round_trip(struct format format, const float *values, float *back) {
  struct codes row = codes_new(format, 1, COLUMNS);
  codes_round_row(row, values);
  codes_widen_row(back, row);
  codes_free(&row);
}

// The groups span [-1, 1], [0, 30] and, in the short last one, [-0.001, 0].
static void rounding_errs_by_half_a_step(void **state) {
  (void)state;
  static const float LOWS[] = {-1, 0, -0.001F}, WIDTHS[] = {2, 30, 0.001F};
  float values[COLUMNS], back[COLUMNS];
  for (int i = 0; i < COLUMNS; i++)
    values[i] = LOWS[i / 128] + WIDTHS[i / 128] * (float)(i % 41) / 40;
  round_trip(INT4, values, back);
  for (int i = 0; i < COLUMNS; i++) // A scale in bf16 may fall short by a 256th.
    assert_true(fabsf(back[i] - values[i]) <= WIDTHS[i / 128] * (1.0F / 30 + 1.0F / 256));
  round_trip(FP8, values, back);
  for (int i = 0; i < COLUMNS; i++)
    assert_true(fabsf(back[i] - values[i]) <= MAX(fabsf(values[i]) / 16, 30.0F / FP8_MAX / 1024));
}

static void zeros_stay_zero_and_what_is_not_finite_stays_so(void **state) {
  (void)state;
  static const float ODD[] = {NAN, -NAN, INFINITY, -INFINITY};
  for (int is_fp8 = 0; is_fp8 < 2; is_fp8++) {
    float values[COLUMNS] = {0}, back[COLUMNS];
    round_trip(is_fp8 ? FP8 : INT4, values, back);
    for (int i = 0; i < COLUMNS; i++) assert_true(back[i] == 0);
    for (size_t i = 0; i < COUNT_OF(ODD); i++) {
      values[7] = ODD[i];
      round_trip(is_fp8 ? FP8 : INT4, values, back);
      assert_false(isfinite(back[7]));
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_code_widens_exactly),
      cmocka_unit_test(ties_round_to_even_and_the_large_saturate),
      cmocka_unit_test(rounding_errs_by_half_a_step),
      cmocka_unit_test(zeros_stay_zero_and_what_is_not_finite_stays_so),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
