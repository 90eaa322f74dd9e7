#include "worker/chat/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>

#include "worker/base/utf8.h"

struct allocation {
  struct allocation *next;
  max_align_t contents[];
};

bool run_try(struct run *run, void (*work)(struct run *run, void *context), void *context,
             struct error *error) {
  run->error = error;
  if (setjmp(run->way_out)) return false;
  work(run, context);
  return true;
}

void run_free(struct run *run) {
  while (run->allocations) {
    struct allocation *first = run->allocations;
    run->allocations = first->next;
    free(first);
  }
}

void run_fail(struct run *run, const char *format, ...) {
  char cause[ERROR_MESSAGE_BYTES / 2];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  error_input(run->error, "%s", utf8_repair(cause));
  if (run->line) error_prefix(run->error, "line %d", run->line);
  longjmp(run->way_out, 1);
}

void *run_allocate(struct run *run, size_t count, size_t item_bytes) {
  const size_t overhead_bytes = 2 * sizeof(struct allocation); // Ours, and malloc's.
  size_t bytes;
  if (__builtin_mul_overflow(count, item_bytes, &bytes) || bytes > JINJA_MAX_MEMORY_BYTES ||
      (run->bytes += bytes + overhead_bytes) > JINJA_MAX_MEMORY_BYTES)
    run_fail(run, "it takes more than %d MiB of memory", JINJA_MAX_MEMORY_BYTES >> 20);
  run_scan(run, bytes);
  struct allocation *allocation = memory_zeroed(1, sizeof *allocation + bytes);
  allocation->next = run->allocations;
  run->allocations = allocation;
  return allocation->contents;
}

void buffer_append(struct run *run, struct buffer *buffer, const void *bytes, size_t size) {
  if (size == 0) return;
  size_t needed = buffer->size + size;
  if (needed > buffer->capacity) {
    buffer->capacity = needed + needed / 2 + 32;
    char *larger = RUN_NEW(run, char, buffer->capacity);
    array_copy(larger, buffer->start, buffer->size, 1);
    buffer->start = larger;
  }
  memcpy(buffer->start + buffer->size, bytes, size);
  buffer->size = needed;
}
