// bf16 in 12 bits, with no loss: the sign, the mantissa, and which of 16 exponents in a row that
// its row has chosen. The few weights with another exponent, zero among them, are strays, and are
// listed.
#pragma once

#include <stdbool.h>

#include "kernels/formats/unit.h"

enum { PACKED_BITS = 12, PACKED_EXPONENTS = 16 };

// Its place in the units holds a code of zero.
struct stray {
  uint32_t column;
  uint16_t row, bits;
};

// What follows a band's units.
struct packed_side {
  uint8_t lowest_exponents[BAND_ROWS]; // Biased. 0: the row is zero, but for its strays.
  uint32_t stray_count, padding[3];
  struct stray strays[];
};

// The most strays that a band can have: one weight in 512, which is 25 times a usual matrix's
// share.
static inline int packed_stray_room(int columns) {
  return ROUND_UP(MAX(columns / 32, 32), 2);
}

size_t packed_band_bytes(int columns);

// `values` is bf16, [BAND_ROWS][columns]. Returns false if they have too many strays.
bool packed_pack(void *band, const uint16_t *values, int columns);
void packed_unpack(uint16_t *values, const void *band, int columns);
