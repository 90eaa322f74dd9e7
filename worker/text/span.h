// A borrowed piece of text, and the characters in it. Spans hold valid UTF-8.
#pragma once

#include "worker/base/array.h"

struct span {
  const char *start;
  size_t size;
};

#define SPAN(literal) ((struct span){literal, sizeof(literal) - 1})

static inline struct span span_of(const struct bytes *bytes) {
  return (struct span){bytes->count ? bytes->items : "", bytes->count};
}

static inline struct span span_between(struct span text, size_t from, size_t to) {
  return (struct span){text.start + from, to - from};
}

static inline struct span span_after(struct span text, size_t from) {
  return span_between(text, from, text.size);
}

static inline bool span_starts_with(struct span text, struct span prefix) {
  return text.size >= prefix.size && memcmp(text.start, prefix.start, prefix.size) == 0;
}

static inline bool span_equals(struct span one, struct span other) {
  return one.size == other.size && span_starts_with(one, other);
}

static inline void span_append(struct bytes *to, struct span text) {
  array_append(to, text.start, text.size);
}

// The size of the character that begins with the byte `lead`.
static inline size_t span_character_bytes(char lead) {
  uint8_t byte = (uint8_t)lead;
  return byte < 0x80 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

// The code point that begins at `at`.
int32_t span_code_point(struct span text, size_t at);

// Where the character that ends at `at` begins.
size_t span_step_back(struct span text, size_t at);

// Appends `text` with `to` in place of each `from`, which is not empty.
void span_replace(struct bytes *result, struct span text, struct span from, struct span to);
