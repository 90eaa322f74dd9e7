// The codecs give back every bit, and lay a unit out as the tensor cores take it.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "kernels/formats/packed.h"
#include "kernels/formats/scaled.h"
#include "worker/base/memory.h"

enum { COLUMNS = 200, VALUES = BAND_ROWS * COLUMNS, SIGN = 0x8000, BF16_ONE = 0x3f80 };

// Returns the count of strays, or -1 if the band does not pack.
static int round_trip(const uint16_t values[VALUES]) {
  char *band = NEW(char, packed_band_bytes(COLUMNS));
  int stray_count = -1;
  if (packed_pack(band, values, BAND_ROWS, COLUMNS)) {
    uint16_t back[VALUES];
    packed_unpack(back, band, COLUMNS);
    assert_memory_equal(back, values, sizeof back);
    const uint32_t *strays = (void *)(band + units_bytes(PACKED_BITS, COLUMNS) + BAND_ROWS);
    stray_count = 0;
    for (int i = 0; i < packed_stray_room(COLUMNS); i++) stray_count += strays[i] != NO_STRAY;
  }
  free(band);
  return stray_count;
}

// Of both signs, over the eight exponents below 1.
static void fill_usual(uint16_t values[VALUES]) {
  for (int i = 0; i < VALUES; i++) {
    uint64_t bits = mix_bits((uint64_t)i + 1);
    values[i] = (uint16_t)((BF16_ONE - 1 - bits % (8 << 7)) | (bits >> 32 & SIGN));
  }
}

static void every_pattern_packs_with_no_stray(void **state) {
  (void)state;
  enum { END = SIGN };
  for (int first = 0; first < END; first += VALUES / 2) {
    uint16_t values[VALUES];
    for (int i = 0; i < VALUES; i++)
      values[i] = (uint16_t)(MIN(first + i / 2, END - 1) | (i % 2 ? SIGN : 0));
    assert_int_equal(round_trip(values), 0);
  }
}

static void every_zero_subnormal_infinity_and_nan_comes_back_as_a_stray(void **state) {
  (void)state;
  static const uint16_t FIRSTS[] = {0, SIGN, 0x7f80, 0x7f80 | SIGN};
  int room = packed_stray_room(COLUMNS);
  for (size_t kind = 0; kind < COUNT_OF(FIRSTS); kind++)
    for (int first = 0; first < 128; first += room) {
      uint16_t values[VALUES];
      fill_usual(values);
      for (int i = 0; i < room; i++) values[i * 97] = (uint16_t)(FIRSTS[kind] + first + i);
      assert_int_equal(round_trip(values), room);
      values[1] = 0;
      assert_int_equal(round_trip(values), -1);
    }
}

static void a_row_holds_sixteen_exponents_in_every_place(void **state) {
  (void)state;
  for (int shift = 0; shift < PACKED_EXPONENTS; shift++) {
    uint16_t values[VALUES];
    for (int i = 0; i < VALUES; i++)
      values[i] = (uint16_t)((100 + (i + shift) % PACKED_EXPONENTS) << 7 | (mix_bits(i) & 0x807f));
    assert_int_equal(round_trip(values), 0);
    values[5] = 116 << 7;
    assert_int_equal(round_trip(values), 1);
  }
}

static void zero_rows_and_outliers_cost_only_their_odd_weights(void **state) {
  (void)state;
  uint16_t values[VALUES];
  fill_usual(values);
  memset(values, 0, 2 * COLUMNS * sizeof *values);
  assert_int_equal(round_trip(values), 0);
  values[COLUMNS + 3] = BF16_ONE;
  values[5 * COLUMNS] = 0x7f00;
  values[VALUES - 1] = 0xfe80;
  assert_int_equal(round_trip(values), 3);
}

static void subnormal_rows_pack_and_pruned_ones_do_not(void **state) {
  (void)state;
  uint16_t values[VALUES];
  fill_usual(values);
  for (int i = 0; i < COLUMNS; i += 2) values[i] = 0;
  assert_int_equal(round_trip(values), -1);
  for (int i = 0; i < COLUMNS; i++) values[i] = (uint16_t)(1 + i % 127);
  assert_int_equal(round_trip(values), 0);
}

// The PTX manual's figure of mma.m16n8k16: lane 4g + t has rows g and g + 8, and columns 2t, 2t +
// 1, 2t + 8 and 2t + 9. Those rows are a band's 2g and 2g + 1.
static void a_lane_finds_its_fragments_in_one_vector(void **state) {
  (void)state;
  static const struct {
    int row, column, word;
    uint32_t bits;
  } CASES[] = {{0, 0, 0, 0xf},     {0, 1, 0, 0xf0000},    {1, 0, 0, 0xf0},
               {0, 8, 0, 0xf00},   {1, 9, 0, 0xf0000000}, {0, 16, 1, 0xf},
               {0, 2, 1 * 4, 0xf}, {2, 0, 4 * 4, 0xf},    {15, 63, 31 * 4 + 3, 0xf0000000}};
  for (size_t i = 0; i < COUNT_OF(CASES); i++) {
    struct unit unit = {0};
    unit.codes[CASES[i].row][CASES[i].column] = 0xf;
    uint32_t words[128], expected[128] = {0};
    expected[CASES[i].word] = CASES[i].bits;
    unit_write(words, 4, &unit);
    assert_memory_equal(words, expected, sizeof words);
  }
}

static void codes_scales_and_zeros_come_back(void **state) {
  (void)state;
  static const struct format FORMATS[] = {{FORMAT_FP8, 0, DTYPE_F32},
                                          {FORMAT_FP8, 128, DTYPE_F32},
                                          {FORMAT_INT4, 8, DTYPE_F16},
                                          {FORMAT_INT4, 64, DTYPE_BF16}};
  for (const struct format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
    struct codes codes = codes_new(*format, BAND_ROWS, COLUMNS);
    struct codes back = codes_new(*format, BAND_ROWS, COLUMNS);
    bool is_int4 = format->kind == FORMAT_INT4;
    int scale_count = BAND_ROWS * codes.group_count;
    for (int i = 0; i < VALUES; i++) codes.values[i] = mix_bits(i) & (is_int4 ? 0xf : 0xff);
    for (int i = 0; i < scale_count; i++) {
      codes.scales[i] = (float)(i - 100) / (format->scale_dtype == DTYPE_F32 ? 7 : 1024);
      codes.zeros[i] = is_int4 ? mix_bits(i) >> 60 : 0;
    }
    char *band = NEW(char, scaled_band_bytes(*format, COLUMNS));
    scaled_pack(band, &codes, 0);
    scaled_unpack(&back, 0, band);
    assert_memory_equal(back.values, codes.values, VALUES);
    assert_memory_equal(back.scales, codes.scales, scale_count * sizeof(float));
    assert_memory_equal(back.zeros, codes.zeros, scale_count);
    free(band);
    codes_free(&codes);
    codes_free(&back);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_pattern_packs_with_no_stray),
      cmocka_unit_test(every_zero_subnormal_infinity_and_nan_comes_back_as_a_stray),
      cmocka_unit_test(a_row_holds_sixteen_exponents_in_every_place),
      cmocka_unit_test(zero_rows_and_outliers_cost_only_their_odd_weights),
      cmocka_unit_test(subnormal_rows_pack_and_pruned_ones_do_not),
      cmocka_unit_test(a_lane_finds_its_fragments_in_one_vector),
      cmocka_unit_test(codes_scales_and_zeros_come_back),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
