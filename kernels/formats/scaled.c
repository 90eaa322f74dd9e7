#include "kernels/formats/scaled.h"

#include <string.h>

// Where the parts of a band start.
struct parts {
  int bits;
  size_t scale_bytes; // Of each.
  size_t scales, zeros, end;
};

static struct parts parts_of(struct format format, int columns) {
  size_t scale_count = (size_t)format_group_count(format, columns) * BAND_ROWS;
  struct parts parts = {.bits = format.kind == FORMAT_INT4 ? 4 : 8,
                        .scale_bytes = dtype_bytes(format.scale_dtype)};
  parts.scales = units_bytes(parts.bits, columns);
  parts.zeros = parts.scales + scale_count * parts.scale_bytes;
  parts.end = parts.zeros + (format.kind == FORMAT_INT4 ? scale_count : 0);
  return parts;
}

size_t scaled_band_bytes(struct format format, int columns) {
  return parts_of(format, columns).end;
}

void scaled_pack(void *band, const struct codes *codes, int first_row) {
  struct parts parts = parts_of(codes->format, codes->columns);
  struct codes top = codes_row(codes, first_row);
  uint8_t *bytes = band;
  for (int first = 0; first < top.columns; first += UNIT_COLUMNS) {
    struct unit unit = {0};
    for (int row = 0; row < BAND_ROWS; row++)
      for (int i = 0; i < MIN(UNIT_COLUMNS, top.columns - first); i++)
        unit.codes[row][i] = top.values[row * top.columns + first + i];
    unit_write(bytes + units_bytes(parts.bits, first), parts.bits, &unit);
  }
  for (int group = 0; group < top.group_count; group++) {
    size_t at = (size_t)group * BAND_ROWS;
    float scales[BAND_ROWS];
    for (int row = 0; row < BAND_ROWS; row++) {
      scales[row] = top.scales[row * top.group_count + group];
      if (top.format.kind == FORMAT_INT4)
        bytes[parts.zeros + at + row] = top.zeros[row * top.group_count + group];
    }
    dtype_convert(bytes + parts.scales + at * parts.scale_bytes, top.format.scale_dtype, scales,
                  DTYPE_F32, BAND_ROWS);
  }
}

void scaled_unpack(const struct codes *codes, int first_row, const void *band) {
  struct parts parts = parts_of(codes->format, codes->columns);
  struct codes top = codes_row(codes, first_row);
  const uint8_t *bytes = band;
  for (int first = 0; first < top.columns; first += UNIT_COLUMNS) {
    struct unit unit;
    unit_read(&unit, parts.bits, bytes + units_bytes(parts.bits, first));
    for (int row = 0; row < BAND_ROWS; row++) {
      uint8_t narrow[UNIT_COLUMNS];
      for (int i = 0; i < UNIT_COLUMNS; i++) narrow[i] = (uint8_t)unit.codes[row][i];
      memcpy(&top.values[row * top.columns + first], narrow,
             MIN(UNIT_COLUMNS, top.columns - first));
    }
  }
  for (int group = 0; group < top.group_count; group++) {
    size_t at = (size_t)group * BAND_ROWS;
    float scales[BAND_ROWS];
    dtype_convert(scales, DTYPE_F32, bytes + parts.scales + at * parts.scale_bytes,
                  top.format.scale_dtype, BAND_ROWS);
    for (int row = 0; row < BAND_ROWS; row++) {
      top.scales[row * top.group_count + group] = scales[row];
      if (top.format.kind == FORMAT_INT4)
        top.zeros[row * top.group_count + group] = bytes[parts.zeros + at + row];
    }
  }
}
