#include "worker/text/span.h"

#include <utf8proc.h>

int32_t span_code_point(struct span text, size_t at) {
  int32_t code_point;
  utf8proc_iterate((const uint8_t *)text.start + at, (utf8proc_ssize_t)(text.size - at),
                   &code_point);
  return code_point;
}

size_t span_step_back(struct span text, size_t at) {
  at--;
  while ((text.start[at] & 0xc0) == 0x80) at--;
  return at;
}

void span_replace(struct bytes *result, struct span text, struct span from, struct span to) {
  const char *found;
  while ((found = memmem(text.start, text.size, from.start, from.size))) {
    size_t at = (size_t)(found - text.start);
    span_append(result, span_between(text, 0, at));
    span_append(result, to);
    text = span_after(text, at + from.size);
  }
  span_append(result, text);
}
