#include "worker/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

enum { MESSAGE_BYTES = 1024, PREFIX_BYTES = 96, ESCAPE_BYTES = 4 };

static char rank_label[24];

void log_set_rank(int rank) {
  snprintf(rank_label, sizeof rank_label, "rank %d: ", rank);
}

static size_t write_prefix(char *line, enum log_level level) {
  static const char *const names[] = {"info", "warning", "error"};
  struct timespec now;
  struct tm utc;
  clock_gettime(CLOCK_REALTIME, &now);
  size_t size = strftime(line, PREFIX_BYTES, "%FT%T", gmtime_r(&now.tv_sec, &utc));
  return size + (size_t)snprintf(line + size, PREFIX_BYTES - size, ".%03ldZ %s: %s",
                                 now.tv_nsec / 1000000, names[level], rank_label);
}

void log_line(enum log_level level, const char *format, ...) {
  char message[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);

  char line[PREFIX_BYTES + MESSAGE_BYTES * ESCAPE_BYTES];
  size_t size = write_prefix(line, level);
  for (const char *at = message; *at; at++) {
    unsigned char byte = (unsigned char)*at;
    if (byte < ' ' || byte == 0x7f)
      size += (size_t)snprintf(line + size, ESCAPE_BYTES + 1, "\\x%02x", byte);
    else
      line[size++] = *at;
  }
  line[size++] = '\n';
  // One write, so that the lines of ranks that share a terminal do not interleave.
  fwrite(line, 1, size, stderr);
}
