// A matrix that is not plain is a run of bands, each of BAND_ROWS rows. A band is a run of units,
// each of UNIT_COLUMNS columns, and then its format's side data. What a unit holds beyond the
// matrix's edge means nothing.
//
// A unit is in the order in which a warp feeds it to the tensor cores, as four fragments of 16 x
// 16: each lane loads a few vectors of 16 bytes, and widens them in its registers.
#pragma once

#include <stddef.h>

#include "worker/base/numbers.h"

enum { BAND_ROWS = 16, UNIT_COLUMNS = 64 };

// Codes of 4 or 8 bits lie lowest in their 16. One of 12 bits lies as in a bf16, whose top four
// bits of exponent are clear.
struct unit {
  uint16_t codes[BAND_ROWS][UNIT_COLUMNS];
};

// Of the units that hold `columns` of a band.
static inline size_t units_bytes(int bits, int columns) {
  return (size_t)ROUND_UP(columns, UNIT_COLUMNS) * BAND_ROWS * bits / 8;
}

void unit_write(void *memory, int bits, const struct unit *unit);
void unit_read(struct unit *unit, int bits, const void *memory);
