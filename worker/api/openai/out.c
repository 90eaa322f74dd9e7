#include "worker/api/openai/out.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

enum { USUAL_BYTES = 128, NEXT_LINE = 0x85, LINE_SEPARATOR = 0x2028, PARAGRAPH_SEPARATOR };

void out_raw(struct bytes *out, const char *text) {
  size_t size = strlen(text);
  array_append(out, text, size);
}

void out_format(struct bytes *out, const char *format, ...) {
  for (size_t size = USUAL_BYTES;;) {
    array_reserve(out, size + 1);
    size_t room = out->capacity - out->count;
    va_list arguments;
    va_start(arguments, format);
    size = (size_t)vsnprintf(out->items + out->count, room, format, arguments);
    va_end(arguments);
    if (size >= room) continue;
    out->count += size;
    return;
  }
}

// Python's splitlines, by which some clients read events, ends a line at the last three too.
static bool needs_escape(int32_t character) {
  return character < ' ' || character == NEXT_LINE || character == LINE_SEPARATOR ||
         character == PARAGRAPH_SEPARATOR;
}

void out_escaped(struct bytes *out, const char *text, size_t size) {
  for (size_t at = 0; at < size;) {
    int32_t character;
    ssize_t bytes = utf8proc_iterate((const uint8_t *)text + at, (ssize_t)(size - at), &character);
    if (bytes < 0)
      out_raw(out, "\\ufffd");
    else if (character == '\n')
      out_raw(out, "\\n");
    else if (character == '"' || character == '\\')
      out_raw(out, character == '"' ? "\\\"" : "\\\\");
    else if (needs_escape(character))
      out_format(out, "\\u%04x", (unsigned)character);
    else
      array_append(out, text + at, (size_t)bytes);
    at += bytes < 0 ? 1 : (size_t)bytes;
  }
}

void out_string(struct bytes *out, const char *text, size_t size) {
  array_push(out, '"');
  out_escaped(out, text, size);
  array_push(out, '"');
}

void out_c_string(struct bytes *out, const char *text) {
  out_string(out, text, strlen(text));
}

void out_next(struct bytes *out) {
  char last = out->items[out->count - 1];
  if (last != '[' && last != '{') array_push(out, ',');
}

void out_ids(struct bytes *out, const int32_t *ids, size_t count) {
  out_raw(out, "[");
  for (size_t i = 0; i < count; i++) out_format(out, i ? ",%d" : "%d", ids[i]);
  out_raw(out, "]");
}

void out_json(struct bytes *out, const json_t *value) {
  const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_ENSURE_ASCII;
  char *text = json_dumps(value, flags);
  if (!text) fatal("out of host memory for a reply");
  out_raw(out, text);
  free(text);
}
