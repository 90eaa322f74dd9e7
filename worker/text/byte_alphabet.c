#include "worker/text/byte_alphabet.h"

// The invisible bytes are those up to the space, DELETE to NO_BREAK_SPACE, and SOFT_HYPHEN.
enum {
  DELETE = 0x7f,
  NO_BREAK_SPACE = 0xa0,
  SOFT_HYPHEN = 0xad,
  NUL_STAND_IN = 0x100,
  DELETE_STAND_IN = NUL_STAND_IN + ' ' + 1,
  SOFT_HYPHEN_STAND_IN = DELETE_STAND_IN + NO_BREAK_SPACE - DELETE + 1,
};

static int32_t character_of(uint8_t byte) {
  if (byte <= ' ') return NUL_STAND_IN + byte;
  if (byte >= DELETE && byte <= NO_BREAK_SPACE) return DELETE_STAND_IN + byte - DELETE;
  return byte == SOFT_HYPHEN ? SOFT_HYPHEN_STAND_IN : byte;
}

// The inverse of character_of, for characters of the alphabet.
static uint8_t byte_of(int32_t character) {
  if (character == SOFT_HYPHEN_STAND_IN) return SOFT_HYPHEN;
  if (character >= DELETE_STAND_IN) return (uint8_t)(character - DELETE_STAND_IN + DELETE);
  return (uint8_t)character;
}

void byte_alphabet_encode(struct bytes *result, struct span text) {
  array_reserve(result, 2 * text.size);
  char *next = result->items + result->count;
  for (size_t i = 0; i < text.size; i++) {
    int32_t character = character_of((uint8_t)text.start[i]);
    if (character < 0x80) {
      *next++ = (char)character;
    } else {
      *next++ = (char)(0xc0 | character >> 6);
      *next++ = (char)(0x80 | (character & 0x3f));
    }
  }
  result->count = (size_t)(next - result->items);
}

void byte_alphabet_decode(struct bytes *result, struct span token) {
  size_t start = result->count;
  for (size_t at = 0; at < token.size; at += span_character_bytes(token.start[at])) {
    int32_t character = span_code_point(token, at);
    if (character_of(byte_of(character)) != character) {
      result->count = start;
      span_append(result, token);
      return;
    }
    array_push(result, (char)byte_of(character));
  }
}
