// fp8 and int4. After a band's units comes a record for each group of columns: the rows' scales,
// and in int4 their zeros, a byte each.
#pragma once

#include "kernels/formats/unit.h"
#include "worker/base/codes.h"

static inline int scaled_bits(struct format format) {
  return format.kind == FORMAT_INT4 ? 4 : 8;
}

static inline int scaled_record_bytes(struct format format) {
  return BAND_ROWS * ((int)dtype_bytes(format.scale_dtype) + (format.kind == FORMAT_INT4));
}

// With padding, so that every band starts a line of the cache.
size_t scaled_band_bytes(struct format format, int columns);

// Both take the BAND_ROWS rows of `codes` from `first_row` on.
void scaled_pack(void *band, const struct codes *codes, int first_row);
void scaled_unpack(const struct codes *codes, int first_row, const void *band);
