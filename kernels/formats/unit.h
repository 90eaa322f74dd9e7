// A matrix that is not plain is a run of bands, each of BAND_ROWS rows. A band is a run of units,
// each of UNIT_COLUMNS columns, and then its format's side data. What a unit holds beyond the
// matrix's edge is finite, and means nothing.
//
// A unit is in the order in which a warp feeds it to the tensor cores, as four fragments of 16 x
// 16: each lane loads a few vectors of 16 bytes, and widens them in its registers.
#pragma once

#include <stddef.h>

#include "worker/base/numbers.h"

enum { BAND_ROWS = 16, UNIT_COLUMNS = 64, UNIT_LANES = 32, UNIT_FRAGMENTS = 4, FRAGMENT_PAIRS = 4 };

// Codes of 4 or 8 bits lie lowest in their 16. One of 12 bits lies as in a bf16, whose top four
// bits of exponent are clear.
struct unit {
  uint16_t codes[BAND_ROWS][UNIT_COLUMNS];
};

// Of the units that hold `columns` of a band.
ANYWHERE size_t units_bytes(int bits, int columns) {
  return (size_t)ROUND_UP(columns, UNIT_COLUMNS) * BAND_ROWS * bits / 8;
}

// A lane has four pairs of a fragment, where `mma` and `wgmma` want their first operand's. What
// they take for rows r and r + 8 are rows 2r and 2r + 1, so that one lane gets a gate's products
// and its value's.
ANYWHERE int pair_row(int lane, int pair) {
  return lane / 4 * 2 + pair % 2;
}

ANYWHERE int pair_column(int lane, int fragment, int pair) {
  return fragment * (UNIT_COLUMNS / UNIT_FRAGMENTS) + lane % 4 * 2 + pair / 2 * 8;
}

// The lanes' vectors take turns, so that a warp's load is one run of memory.
ANYWHERE int unit_word_index(int lane, int word) {
  return (word / 4 * UNIT_LANES + lane) * 4 + word % 4;
}

// A lane's pairs of a fragment become bits / 4 words. In 12 bits, three pairs lie in place, and the
// fourth in the bits that they leave clear.
ANYWHERE void fragment_join(uint32_t *words, int bits, const uint32_t *pairs) {
  if (bits == 4) {
    words[0] = pairs[0] | pairs[1] << 4 | pairs[2] << 8 | pairs[3] << 12;
  } else if (bits == 8) {
    words[0] = pairs[0] << 8 | pairs[2];
    words[1] = pairs[1] << 8 | pairs[3];
  } else {
    words[0] = pairs[0] | (pairs[3] & 0x000f000f) << 11;
    words[1] = pairs[1] | (pairs[3] & 0x00f000f0) << 7;
    words[2] = pairs[2] | (pairs[3] & 0x07000700) << 3 | (pairs[3] & 0x80008000) >> 1;
  }
}

ANYWHERE uint32_t fragment_pair(const uint32_t *words, int bits, int pair) {
  if (bits == 4) return words[0] >> 4 * pair & 0x000f000f;
  if (bits == 8) return words[pair % 2] >> (pair / 2 ? 0 : 8) & 0x00ff00ff;
  if (pair < 3) return words[pair] & 0x87ff87ff;
  return (words[0] >> 11 & 0x000f000f) | (words[1] >> 7 & 0x00f000f0) |
         (words[2] >> 3 & 0x07000700) | (words[2] << 1 & 0x80008000);
}

void unit_write(void *memory, int bits, const struct unit *unit);
void unit_read(struct unit *unit, int bits, const void *memory);
