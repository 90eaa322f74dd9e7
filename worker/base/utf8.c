#include "worker/base/utf8.h"

#include <string.h>
#include <utf8proc.h>

size_t utf8_valid_bytes(const char *text, size_t size) {
  const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)text;
  size_t at = 0;
  while (at < size) {
    utf8proc_int32_t code_point;
    utf8proc_ssize_t step =
        bytes[at] < 0x80 ? 1
                         : utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(size - at), &code_point);
    if (step < 0) break;
    at += (size_t)step;
  }
  return at;
}

char *utf8_repair(char *text) {
  size_t size = strlen(text);
  for (size_t at = 0; (at += utf8_valid_bytes(text + at, size - at)) < size;) text[at] = '?';
  return text;
}
