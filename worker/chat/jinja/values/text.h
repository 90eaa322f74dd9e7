// Stretches of valid UTF-8, which Python measures and cuts in characters, not in bytes.
#pragma once

#include "worker/base/numbers.h"
#include "worker/chat/jinja/run.h"

// It owns nothing, and may hold NUL. `start` is never NULL.
struct text {
  const char *start;
  size_t size;
};

#define TEXT(literal) ((struct text){literal, sizeof(literal) - 1})
// The two arguments of a "%.*s" in an error.
#define TEXT_SHOWN(text) (int)MIN((text).size, 300), (text).start
#define TEXT_NOT_FOUND SIZE_MAX

static inline struct text text_of(const char *string) {
  return (struct text){string, strlen(string)};
}

static inline struct text text_before(struct text text, size_t offset) {
  return (struct text){text.start, offset};
}

static inline struct text text_from(struct text text, size_t offset) {
  return (struct text){text.start + offset, text.size - offset};
}

static inline bool text_starts_with(struct text text, struct text prefix) {
  return text.size >= prefix.size && memcmp(text.start, prefix.start, prefix.size) == 0;
}

static inline bool text_ends_with(struct text text, struct text suffix) {
  return text.size >= suffix.size &&
         text_starts_with(text_from(text, text.size - suffix.size), suffix);
}

static inline bool text_equal(struct text a, struct text b) {
  return a.size == b.size && text_starts_with(a, b);
}

static inline bool text_is(struct text text, const char *string) {
  return text_equal(text, text_of(string));
}

// Whether `word` is one of `words`, which spaces separate.
bool text_is_among(struct text word, const char *words);

// These take something off `rest`. The first two need a character to be there.
int32_t text_take(struct text *rest);
int32_t text_take_last(struct text *rest);
bool text_skip(struct text *rest, const char *prefix);
// One byte, if it is among `choices`; else nothing, and the result is 0.
char text_take_one_of(struct text *rest, const char *choices);
// As str.splitlines sees lines.
struct text text_take_line(struct run *run, struct text *rest, bool keeps_end);

// In characters.
size_t text_length(struct run *run, struct text text);
// The offset of character `index`, or the size if there are too few.
size_t text_offset(struct run *run, struct text text, size_t index);

// Both give an offset, or TEXT_NOT_FOUND.
size_t text_find(struct run *run, struct text text, struct text sought);
size_t text_find_last(struct run *run, struct text text, struct text sought);

enum text_side { TEXT_LEFT = 1, TEXT_RIGHT = 2, TEXT_BOTH_SIDES = 3 };
// Strips any of `characters`, or with NULL white space.
struct text text_strip(struct run *run, struct text text, enum text_side sides,
                       const struct text *characters);

static inline struct text buffer_text(struct buffer buffer) {
  return (struct text){buffer.size ? buffer.start : "", buffer.size};
}

static inline void buffer_add(struct run *run, struct buffer *buffer, struct text text) {
  buffer_append(run, buffer, text.start, text.size);
}

void buffer_add_character(struct run *run, struct buffer *buffer, int32_t character);
// A count below 1 adds nothing.
void buffer_repeat(struct run *run, struct buffer *buffer, struct text text, int64_t count);
// For a number, or anything else of under 512 bytes.
void buffer_print(struct run *run, struct buffer *buffer, const char *format, ...) PRINTF_LIKE(3);
