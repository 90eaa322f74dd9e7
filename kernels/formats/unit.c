#include "kernels/formats/unit.h"

#include <string.h>

void unit_write(void *memory, int bits, const struct unit *unit) {
  int word_count = bits / UNIT_FRAGMENTS;
  for (int lane = 0; lane < UNIT_LANES; lane++)
    for (int fragment = 0; fragment < UNIT_FRAGMENTS; fragment++) {
      uint32_t pairs[FRAGMENT_PAIRS], words[FRAGMENT_PAIRS] = {0};
      for (int i = 0; i < FRAGMENT_PAIRS; i++)
        memcpy(&pairs[i], &unit->codes[pair_row(lane, i)][pair_column(lane, fragment, i)],
               sizeof *pairs);
      fragment_join(words, bits, pairs);
      for (int i = 0; i < word_count; i++)
        ((uint32_t *)memory)[unit_word_index(lane, fragment * word_count + i)] = words[i];
    }
}

void unit_read(struct unit *unit, int bits, const void *memory) {
  int word_count = bits / UNIT_FRAGMENTS;
  for (int lane = 0; lane < UNIT_LANES; lane++)
    for (int fragment = 0; fragment < UNIT_FRAGMENTS; fragment++) {
      uint32_t words[FRAGMENT_PAIRS] = {0};
      for (int i = 0; i < word_count; i++)
        words[i] = ((const uint32_t *)memory)[unit_word_index(lane, fragment * word_count + i)];
#pragma GCC unroll 4
      for (int i = 0; i < FRAGMENT_PAIRS; i++) {
        uint32_t pair = fragment_pair(words, bits, i);
        memcpy(&unit->codes[pair_row(lane, i)][pair_column(lane, fragment, i)], &pair, sizeof pair);
      }
    }
}
