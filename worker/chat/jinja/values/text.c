#include "worker/chat/jinja/values/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

#include "worker/chat/jinja/values/letters.h"

static bool starts_character(char byte) {
  return (byte & 0xc0) != 0x80;
}

bool text_is_among(struct text word, const char *words) {
  while (*words) {
    size_t size = strcspn(words, " ");
    if (text_equal(word, (struct text){words, size})) return true;
    words += size + (words[size] == ' ');
  }
  return false;
}

int32_t text_take(struct text *rest) {
  int32_t character;
  ssize_t size = utf8proc_iterate((const uint8_t *)rest->start, rest->size, &character);
  ASSERT(size > 0);
  *rest = text_from(*rest, size);
  return character;
}

int32_t text_take_last(struct text *rest) {
  size_t offset = rest->size - 1;
  while (!starts_character(rest->start[offset])) offset--;
  struct text last = text_from(*rest, offset);
  rest->size = offset;
  return text_take(&last);
}

bool text_skip(struct text *rest, const char *prefix) {
  if (!text_starts_with(*rest, text_of(prefix))) return false;
  *rest = text_from(*rest, strlen(prefix));
  return true;
}

char text_take_one_of(struct text *rest, const char *choices) {
  if (!rest->size || !*rest->start || !strchr(choices, *rest->start)) return 0;
  return text_take(rest);
}

static bool ends_line(int32_t character) {
  return (character >= '\n' && character <= '\r') || (character >= 0x1c && character <= 0x1e) ||
         character == 0x85 || character == 0x2028 || character == 0x2029;
}

struct text text_take_line(struct run *run, struct text *rest, bool keeps_end) {
  struct text line = {rest->start, 0};
  while (rest->size) {
    run_spend(run, 1);
    if (text_skip(rest, "\r\n") || ends_line(text_take(rest))) break;
    line.size = rest->start - line.start;
  }
  return keeps_end ? text_before(line, rest->start - line.start) : line;
}

size_t text_length(struct run *run, struct text text) {
  run_scan(run, text.size);
  size_t length = 0;
  for (size_t i = 0; i < text.size; i++) length += starts_character(text.start[i]);
  return length;
}

size_t text_offset(struct run *run, struct text text, size_t index) {
  size_t offset = 0;
  for (; offset < text.size; offset++)
    if (starts_character(text.start[offset]) && index-- == 0) break;
  run_scan(run, offset);
  return offset;
}

size_t text_find(struct run *run, struct text text, struct text sought) {
  const char *found = memmem(text.start, text.size, sought.start, sought.size);
  // At its worst, memmem is several times slower than a plain pass.
  run_scan(run, 4 * ((found ? (size_t)(found - text.start) : text.size) + sought.size));
  return found ? (size_t)(found - text.start) : TEXT_NOT_FOUND;
}

size_t text_find_last(struct run *run, struct text text, struct text sought) {
  for (; text.size >= sought.size; text.size--) {
    run_scan(run, sought.size);
    if (text_ends_with(text, sought)) return text.size - sought.size;
  }
  return TEXT_NOT_FOUND;
}

static bool is_stripped(struct run *run, int32_t character, const struct text *characters) {
  run_spend(run, 1);
  if (!characters) return letter_is_space(character);
  for (struct text rest = *characters; rest.size; run_spend(run, 1))
    if (text_take(&rest) == character) return true;
  return false;
}

struct text text_strip(struct run *run, struct text text, enum text_side sides,
                       const struct text *characters) {
  for (struct text rest = text; sides & TEXT_LEFT && rest.size; text = rest)
    if (!is_stripped(run, text_take(&rest), characters)) break;
  for (struct text rest = text; sides & TEXT_RIGHT && rest.size; text = rest)
    if (!is_stripped(run, text_take_last(&rest), characters)) break;
  return text;
}

void buffer_add_character(struct run *run, struct buffer *buffer, int32_t character) {
  uint8_t bytes[4];
  run_spend(run, 1);
  buffer_append(run, buffer, bytes, utf8proc_encode_char(character, bytes));
}

void buffer_repeat(struct run *run, struct buffer *buffer, struct text text, int64_t count) {
  for (int64_t i = 0; text.size && i < count; i++) {
    run_spend(run, 1);
    buffer_add(run, buffer, text);
  }
}

void buffer_print(struct run *run, struct buffer *buffer, const char *format, ...) {
  char printed[512];
  va_list arguments;
  va_start(arguments, format);
  size_t size = vsnprintf(printed, sizeof printed, format, arguments);
  va_end(arguments);
  ASSERT(size < sizeof printed);
  run_spend(run, 8 + size);
  buffer_append(run, buffer, printed, size);
}
