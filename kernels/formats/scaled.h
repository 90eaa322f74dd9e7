// fp8 and int4. After a band's units come its scales, [group][row], and in int4 its zeros,
// likewise.
#pragma once

#include "kernels/formats/unit.h"
#include "worker/base/codes.h"

size_t scaled_band_bytes(struct format format, int columns);

// Both take the BAND_ROWS rows of `codes` from `first_row` on.
void scaled_pack(void *band, const struct codes *codes, int first_row);
void scaled_unpack(const struct codes *codes, int first_row, const void *band);
