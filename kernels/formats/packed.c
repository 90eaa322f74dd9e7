#include "kernels/formats/packed.h"

#include <string.h>

enum { MANTISSA_BITS = 7, SIGN_AND_MANTISSA = 0x807f, EXPONENT_COUNT = 256 };

static int exponent_of(uint16_t value) {
  return value >> MANTISSA_BITS & (EXPONENT_COUNT - 1);
}

// The choice that leaves the fewest strays, so that an outlier costs only itself. It takes in no
// subnormal, infinity or NaN, so a kernel may multiply by any code's value.
static uint8_t choose_lowest_exponent(const uint16_t *row, int columns) {
  int counts[EXPONENT_COUNT] = {0}, best = 0, best_count = 0, count = 0;
  for (int i = 0; i < columns; i++) {
    counts[exponent_of(row[i])]++;
    best_count += row[i] == 0;
  }
  for (int highest = 1; highest < EXPONENT_COUNT - 1; highest++) {
    int lowest = highest - PACKED_EXPONENTS + 1;
    count += counts[highest] - (lowest > 1 ? counts[lowest - 1] : 0);
    if (lowest >= 1 && count > best_count) best = lowest, best_count = count;
  }
  return (uint8_t)best;
}

static uint16_t decode(uint16_t code, int lowest) {
  return lowest ? (uint16_t)(code + (lowest << MANTISSA_BITS)) : 0;
}

static uint16_t encode(uint16_t value, int lowest) {
  int place = (exponent_of(value) - lowest) & (PACKED_EXPONENTS - 1);
  return (uint16_t)((value & SIGN_AND_MANTISSA) | place << MANTISSA_BITS);
}

static size_t side_bytes(int columns) {
  return sizeof(struct packed_side) + packed_stray_room(columns) * sizeof(struct stray);
}

size_t packed_band_bytes(int columns) {
  return units_bytes(PACKED_BITS, columns) + side_bytes(columns);
}

bool packed_pack(void *band, const uint16_t *values, int columns) {
  struct packed_side *side = (void *)((char *)band + units_bytes(PACKED_BITS, columns));
  memset(side, 0, side_bytes(columns));
  for (int row = 0; row < BAND_ROWS; row++)
    side->lowest_exponents[row] = choose_lowest_exponent(values + (size_t)row * columns, columns);

  for (int first = 0; first < columns; first += UNIT_COLUMNS) {
    struct unit unit = {0};
    for (int row = 0; row < BAND_ROWS; row++)
      for (int i = 0; i < MIN(UNIT_COLUMNS, columns - first); i++) {
        int lowest = side->lowest_exponents[row];
        uint16_t value = values[(size_t)row * columns + first + i], code = encode(value, lowest);
        if (decode(code, lowest) == value)
          unit.codes[row][i] = code;
        else if ((int)side->stray_count < packed_stray_room(columns))
          side->strays[side->stray_count++] = (struct stray){first + i, (uint16_t)row, value};
        else
          return false;
      }
    unit_write((char *)band + units_bytes(PACKED_BITS, first), PACKED_BITS, &unit);
  }
  return true;
}

void packed_unpack(uint16_t *values, const void *band, int columns) {
  const struct packed_side *side =
      (const void *)((const char *)band + units_bytes(PACKED_BITS, columns));
  for (int first = 0; first < columns; first += UNIT_COLUMNS) {
    struct unit unit;
    unit_read(&unit, PACKED_BITS, (const char *)band + units_bytes(PACKED_BITS, first));
    for (int row = 0; row < BAND_ROWS; row++) {
      int lowest = side->lowest_exponents[row];
      for (int i = 0; i < UNIT_COLUMNS; i++)
        unit.codes[row][i] = decode(unit.codes[row][i], lowest);
      memcpy(values + (size_t)row * columns + first, unit.codes[row],
             MIN(UNIT_COLUMNS, columns - first) * sizeof *values);
    }
  }
  for (const struct stray *stray = side->strays; stray < side->strays + side->stray_count; stray++)
    values[(size_t)stray->row * columns + stray->column] = stray->bits;
}
