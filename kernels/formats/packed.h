// bf16 in 12 bits, with no loss: the sign, the mantissa, and which of 16 exponents in a row that
// its row has chosen. The few weights with another exponent, zero among them, are strays. Their
// codes are wrong in the exponent alone, and a list says how to mend it.
#pragma once

#include <stdbool.h>

#include "kernels/formats/unit.h"

enum { PACKED_BITS = 12, PACKED_EXPONENTS = 16, BF16_MANTISSA_BITS = 7, BF16_EXPONENTS = 256 };
enum { PACKED_MAX_COLUMNS = 1 << 17 };

// What follows a band's units is the lowest exponent of each row, a byte each, and then the strays
// in rising order. NO_STRAY fills the rest of their room.
#define NO_STRAY UINT32_MAX

// A stray is its place and the bits of its exponent to flip. From the top, the place is the
// fragment of the band, the lane (5 bits), the lane's pair (2), and the half of the pair (1).
enum {
  STRAY_HALF_SHIFT = 8,
  STRAY_PAIR_SHIFT = 9,
  STRAY_LANE_SHIFT = 11,
  STRAY_FRAGMENT_SHIFT = 16
};

ANYWHERE uint32_t stray_at(int fragment, int lane, int pair, int half, uint32_t flips) {
  return (uint32_t)fragment << STRAY_FRAGMENT_SHIFT | lane << STRAY_LANE_SHIFT |
         pair << STRAY_PAIR_SHIFT | half << STRAY_HALF_SHIFT | flips;
}

ANYWHERE int stray_fragment(uint32_t stray) {
  return (int)(stray >> STRAY_FRAGMENT_SHIFT);
}

ANYWHERE int stray_lane(uint32_t stray) {
  return (int)(stray >> STRAY_LANE_SHIFT) % UNIT_LANES;
}

ANYWHERE int stray_pair(uint32_t stray) {
  return (int)(stray >> STRAY_PAIR_SHIFT) % FRAGMENT_PAIRS;
}

// The bits to flip in its pair.
ANYWHERE uint32_t stray_flips(uint32_t stray) {
  return stray % BF16_EXPONENTS << BF16_MANTISSA_BITS << (stray >> STRAY_HALF_SHIFT) % 2 * 16;
}

// The most strays that a band can have: one weight in 512, which is 25 times a usual matrix's
// share.
ANYWHERE int packed_stray_room(int columns) {
  return ROUND_UP(CEIL_DIV(columns, 32), 32);
}

// With padding, so that every band starts a line of the cache.
ANYWHERE size_t packed_side_bytes(int columns) {
  return ROUND_UP(BAND_ROWS + packed_stray_room(columns) * sizeof(uint32_t), 128);
}

ANYWHERE size_t packed_band_bytes(int columns) {
  return units_bytes(PACKED_BITS, columns) + packed_side_bytes(columns);
}

ANYWHERE int bf16_exponent(uint32_t value) {
  return (int)(value >> BF16_MANTISSA_BITS) % BF16_EXPONENTS;
}

// From the counts of a row's exponents, the choice that leaves the fewest strays, so that an
// outlier costs only itself. It is never that of infinity, so a code of zero is finite.
ANYWHERE int packed_choose_lowest(const int *counts) {
  int best = 0, best_count = 0, count = 0;
  for (int highest = 0; highest < BF16_EXPONENTS; highest++) {
    int lowest = highest - PACKED_EXPONENTS + 1;
    count += counts[highest] - (lowest > 0 ? counts[lowest - 1] : 0);
    if (lowest >= 0 && count > best_count) best = lowest, best_count = count;
  }
  return best;
}

// The codes of a pair of values. `flips` are 0 for a half that is no stray.
ANYWHERE uint32_t packed_encode(uint32_t pair, int lowest, uint32_t flips[2]) {
  uint32_t codes = pair & 0x807f807f;
  for (int half = 0; half < 2; half++) {
    int exponent = bf16_exponent(pair >> 16 * half & 0xffff);
    bool fits = lowest <= exponent && exponent < lowest + PACKED_EXPONENTS;
    flips[half] = fits ? 0 : (uint32_t)(exponent ^ lowest);
    if (fits) codes |= (uint32_t)(exponent - lowest) << BF16_MANTISSA_BITS << 16 * half;
  }
  return codes;
}

// What to add to the codes of a pair.
ANYWHERE uint32_t packed_base(uint32_t lowest) {
  return lowest * 0x10001 << BF16_MANTISSA_BITS;
}

// `values` is bf16, [row_count][columns], and a band's other rows are zero. Returns false if they
// have too many strays.
bool packed_pack(void *band, const uint16_t *values, int row_count, int columns);
// `values` is [BAND_ROWS][columns].
void packed_unpack(uint16_t *values, const void *band, int columns);
