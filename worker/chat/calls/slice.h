// A borrowed piece of a reply, which is read from its front.
#pragma once

#include <stdbool.h>

#include "worker/base/array.h"

struct slice {
  const char *start;
  size_t size;
};

static inline struct slice slice_of(const char *text) {
  return (struct slice){text, strlen(text)};
}

static inline bool is_space(char byte) {
  return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline bool is_one_of(char byte, const char *set) {
  return byte && strchr(set, byte);
}

// Takes the first `size` bytes off `text`, and returns them.
static inline struct slice slice_take(struct slice *text, size_t size) {
  struct slice taken = {text->start, size};
  *text = (struct slice){text->start + size, text->size - size};
  return taken;
}

static inline void slice_skip_space(struct slice *text) {
  while (text->size && is_space(*text->start)) slice_take(text, 1);
}

static inline struct slice slice_trim(struct slice text) {
  slice_skip_space(&text);
  while (text.size && is_space(text.start[text.size - 1])) text.size--;
  return text;
}

static inline bool slice_starts_with(struct slice text, const char *literal) {
  return text.size >= strlen(literal) && memcmp(text.start, literal, strlen(literal)) == 0;
}

static inline bool slice_is(struct slice text, const char *literal) {
  return text.size == strlen(literal) && slice_starts_with(text, literal);
}

// Whether `text` is too short to tell if `literal` comes next.
static inline bool slice_may_become(struct slice text, const char *literal) {
  return text.size < strlen(literal) && memcmp(text.start, literal, text.size) == 0;
}

// Takes white space off `text`, and then `literal` if that comes next.
static inline bool slice_accept(struct slice *text, const char *literal) {
  slice_skip_space(text);
  if (!slice_starts_with(*text, literal)) return false;
  slice_take(text, strlen(literal));
  return true;
}

// Where `literal` first begins, or else the size of `text`.
static inline size_t slice_find(struct slice text, const char *literal) {
  const char *found = memmem(text.start, text.size, literal, strlen(literal));
  return found ? (size_t)(found - text.start) : text.size;
}

static inline bool slice_has(struct slice text, const char *literal) {
  return slice_find(text, literal) < text.size;
}

// The same as slice_find, but the end of `text` may cut `literal` short.
static inline size_t slice_find_start(struct slice text, const char *literal) {
  size_t at = slice_find(text, literal);
  if (at < text.size) return at;
  at = text.size < strlen(literal) ? 0 : text.size - strlen(literal);
  while (!slice_may_become((struct slice){text.start + at, text.size - at}, literal)) at++;
  return at;
}
