#include "kernels/formats/packed.h"

#include <string.h>

struct stray_list {
  uint32_t *items;
  int count, room;
};

// Turns a unit's values into its codes. Those beyond `width` must be zero, and stay so.
static void encode_unit(struct unit *unit, int index, int width, const uint8_t *lowest,
                        struct stray_list *strays) {
  for (int fragment = 0; fragment < UNIT_FRAGMENTS; fragment++)
    for (int lane = 0; lane < UNIT_LANES; lane++)
      for (int i = 0; i < FRAGMENT_PAIRS; i++) {
        int row = pair_row(lane, i), column = pair_column(lane, fragment, i);
        uint32_t pair, flips[2];
        memcpy(&pair, &unit->codes[row][column], sizeof pair);
        pair = packed_encode(pair, lowest[row], flips);
        memcpy(&unit->codes[row][column], &pair, sizeof pair);
        for (int half = 0; half < 2; half++)
          if (flips[half] && column + half < width && strays->count++ < strays->room)
            strays->items[strays->count - 1] =
                stray_at(index * UNIT_FRAGMENTS + fragment, lane, i, half, flips[half]);
      }
}

bool packed_pack(void *band, const uint16_t *values, int row_count, int columns) {
  uint8_t *lowest = (uint8_t *)band + units_bytes(PACKED_BITS, columns);
  memset(lowest, 0xff, packed_side_bytes(columns));
  for (int row = 0; row < BAND_ROWS; row++) {
    int counts[BF16_EXPONENTS] = {0};
    for (int i = 0; row < row_count && i < columns; i++)
      counts[bf16_exponent(values[(size_t)row * columns + i])]++;
    lowest[row] = (uint8_t)packed_choose_lowest(counts);
  }

  struct stray_list strays = {(void *)(lowest + BAND_ROWS), 0, packed_stray_room(columns)};
  for (int first = 0; first < columns && strays.count <= strays.room; first += UNIT_COLUMNS) {
    struct unit unit = {0};
    int width = MIN(UNIT_COLUMNS, columns - first);
    for (int row = 0; row < row_count; row++)
      memcpy(unit.codes[row], values + (size_t)row * columns + first, width * sizeof *values);
    encode_unit(&unit, first / UNIT_COLUMNS, width, lowest, &strays);
    unit_write((char *)band + units_bytes(PACKED_BITS, first), PACKED_BITS, &unit);
  }
  return strays.count <= strays.room;
}

static void mend(struct unit *unit, uint32_t stray) {
  int lane = stray_lane(stray), pair = stray_pair(stray);
  uint16_t *values = &unit->codes[pair_row(lane, pair)]
                                 [pair_column(lane, stray_fragment(stray) % UNIT_FRAGMENTS, pair)];
  values[0] ^= (uint16_t)stray_flips(stray);
  values[1] ^= (uint16_t)(stray_flips(stray) >> 16);
}

void packed_unpack(uint16_t *values, const void *band, int columns) {
  const uint8_t *lowest = (const uint8_t *)band + units_bytes(PACKED_BITS, columns);
  const uint32_t *stray = (const void *)(lowest + BAND_ROWS);
  const uint32_t *end = stray + packed_stray_room(columns);
  for (int first = 0; first < columns; first += UNIT_COLUMNS) {
    struct unit unit;
    unit_read(&unit, PACKED_BITS, (const char *)band + units_bytes(PACKED_BITS, first));
    for (int row = 0; row < BAND_ROWS; row++)
      for (int i = 0; i < UNIT_COLUMNS; i++)
        unit.codes[row][i] += (uint16_t)packed_base(lowest[row]);
    while (stray < end && stray_fragment(*stray) / UNIT_FRAGMENTS == first / UNIT_COLUMNS)
      mend(&unit, *stray++);
    for (int row = 0; row < BAND_ROWS; row++)
      memcpy(values + (size_t)row * columns + first, unit.codes[row],
             MIN(UNIT_COLUMNS, columns - first) * sizeof *values);
  }
}
