#include "kernels/formats/scaled.h"

#include <string.h>

static size_t record_offset(struct format format, int columns, int group) {
  return units_bytes(scaled_bits(format), columns) + (size_t)group * scaled_record_bytes(format);
}

size_t scaled_band_bytes(struct format format, int columns) {
  return ROUND_UP(record_offset(format, columns, format_group_count(format, columns)), 128);
}

void scaled_pack(void *band, const struct codes *codes, int first_row) {
  int bits = scaled_bits(codes->format);
  size_t scales_bytes = BAND_ROWS * dtype_bytes(codes->format.scale_dtype);
  struct codes top = codes_row(codes, first_row);
  uint8_t *bytes = band;
  for (int first = 0; first < top.columns; first += UNIT_COLUMNS) {
    struct unit unit = {0};
    for (int row = 0; row < BAND_ROWS; row++)
      for (int i = 0; i < MIN(UNIT_COLUMNS, top.columns - first); i++)
        unit.codes[row][i] = top.values[row * top.columns + first + i];
    unit_write(bytes + units_bytes(bits, first), bits, &unit);
  }
  for (int group = 0; group < top.group_count; group++) {
    uint8_t *record = bytes + record_offset(top.format, top.columns, group);
    float scales[BAND_ROWS];
    for (int row = 0; row < BAND_ROWS; row++) {
      scales[row] = top.scales[row * top.group_count + group];
      if (top.format.kind == FORMAT_INT4)
        record[scales_bytes + row] = top.zeros[row * top.group_count + group];
    }
    dtype_convert(record, top.format.scale_dtype, scales, DTYPE_F32, BAND_ROWS);
  }
}

void scaled_unpack(const struct codes *codes, int first_row, const void *band) {
  int bits = scaled_bits(codes->format);
  size_t scales_bytes = BAND_ROWS * dtype_bytes(codes->format.scale_dtype);
  struct codes top = codes_row(codes, first_row);
  const uint8_t *bytes = band;
  for (int first = 0; first < top.columns; first += UNIT_COLUMNS) {
    struct unit unit;
    unit_read(&unit, bits, bytes + units_bytes(bits, first));
    for (int row = 0; row < BAND_ROWS; row++) {
      uint8_t narrow[UNIT_COLUMNS];
      for (int i = 0; i < UNIT_COLUMNS; i++) narrow[i] = (uint8_t)unit.codes[row][i];
      memcpy(&top.values[row * top.columns + first], narrow,
             MIN(UNIT_COLUMNS, top.columns - first));
    }
  }
  for (int group = 0; group < top.group_count; group++) {
    const uint8_t *record = bytes + record_offset(top.format, top.columns, group);
    float scales[BAND_ROWS];
    dtype_convert(scales, DTYPE_F32, record, top.format.scale_dtype, BAND_ROWS);
    for (int row = 0; row < BAND_ROWS; row++) {
      top.scales[row * top.group_count + group] = scales[row];
      if (top.format.kind == FORMAT_INT4)
        top.zeros[row * top.group_count + group] = record[scales_bytes + row];
    }
  }
}
