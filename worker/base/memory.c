#include "worker/base/memory.h"

#include <stdarg.h>
#include <stdio.h>

static void *checked(void *memory, size_t count, size_t item_bytes) {
  if (!memory) fatal("out of host memory for %zu items of %zu bytes", count, item_bytes);
  return memory;
}

void *memory_zeroed(size_t count, size_t item_bytes) {
  return checked(calloc(count ? count : 1, item_bytes), count, item_bytes);
}

void *memory_resize(void *memory, size_t count, size_t item_bytes) {
  return checked(reallocarray(memory, count ? count : 1, item_bytes), count, item_bytes);
}

char *string_format(const char *format, ...) {
  char *text = NULL;
  va_list arguments;
  va_start(arguments, format);
  int size = vasprintf(&text, format, arguments);
  va_end(arguments);
  if (size < 0) fatal("out of host memory for a string");
  return text;
}
