#include "kernels/formats/unit.h"

#include <string.h>

enum { LANES = 32, FRAGMENTS = 4, FRAGMENT_COLUMNS = 16, PAIRS = 4, VECTOR_WORDS = 4 };

// A lane has four pairs of a fragment, where `mma` and `wgmma` want their first operand's.
static size_t pair_offset(int lane, int fragment, int pair) {
  int row = lane / 4 + pair % 2 * 8;
  int column = fragment * FRAGMENT_COLUMNS + lane % 4 * 2 + pair / 2 * 8;
  return offsetof(struct unit, codes) + ((size_t)row * UNIT_COLUMNS + column) * sizeof(uint16_t);
}

// The lanes' vectors take turns, so that a warp's load is one run of memory.
static int word_index(int lane, int word) {
  return (word / VECTOR_WORDS * LANES + lane) * VECTOR_WORDS + word % VECTOR_WORDS;
}

// In 12 bits, three pairs lie in place, and the fourth in the bits that they leave clear.
static void join(uint32_t *words, int bits, const uint32_t *pairs) {
  if (bits == 4) {
    words[0] = pairs[0] | pairs[1] << 4 | pairs[2] << 8 | pairs[3] << 12;
  } else if (bits == 8) {
    words[0] = pairs[0] << 8 | pairs[1];
    words[1] = pairs[2] << 8 | pairs[3];
  } else {
    words[0] = pairs[0] | (pairs[3] & 0x000f000f) << 11;
    words[1] = pairs[1] | (pairs[3] & 0x00f000f0) << 7;
    words[2] = pairs[2] | (pairs[3] & 0x07000700) << 3 | (pairs[3] & 0x80008000) >> 1;
  }
}

static uint32_t pair_of(const uint32_t *words, int bits, int pair) {
  if (bits == 4) return words[0] >> 4 * pair & 0x000f000f;
  if (bits == 8) return words[pair / 2] >> (pair % 2 ? 0 : 8) & 0x00ff00ff;
  if (pair < 3) return words[pair] & 0x87ff87ff;
  return (words[0] >> 11 & 0x000f000f) | (words[1] >> 7 & 0x00f000f0) |
         (words[2] >> 3 & 0x07000700) | (words[2] << 1 & 0x80008000);
}

void unit_write(void *memory, int bits, const struct unit *unit) {
  int word_count = bits / FRAGMENTS;
  for (int lane = 0; lane < LANES; lane++)
    for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
      uint32_t pairs[PAIRS], words[PAIRS] = {0};
      for (int i = 0; i < PAIRS; i++)
        memcpy(&pairs[i], (const char *)unit + pair_offset(lane, fragment, i), sizeof *pairs);
      join(words, bits, pairs);
      for (int i = 0; i < word_count; i++)
        ((uint32_t *)memory)[word_index(lane, fragment * word_count + i)] = words[i];
    }
}

void unit_read(struct unit *unit, int bits, const void *memory) {
  int word_count = bits / FRAGMENTS;
  for (int lane = 0; lane < LANES; lane++)
    for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
      uint32_t words[PAIRS] = {0};
      for (int i = 0; i < word_count; i++)
        words[i] = ((const uint32_t *)memory)[word_index(lane, fragment * word_count + i)];
#pragma GCC unroll 4
      for (int i = 0; i < PAIRS; i++) {
        uint32_t pair = pair_of(words, bits, i);
        memcpy((char *)unit + pair_offset(lane, fragment, i), &pair, sizeof pair);
      }
    }
}
