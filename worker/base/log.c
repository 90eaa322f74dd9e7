// It allocates nothing, since it also reports that memory has run out.
#include "worker/base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/base/utf8.h"

enum { MESSAGE_BYTES = 1024, FRAME_BYTES = 160, ESCAPE_BYTES = sizeof "\\u0000", NO_RANK = -1 };

static int own_rank = NO_RANK;
static enum log_format own_format;
static enum log_level own_level = LOG_INFO;

void log_set_rank(int rank) {
  own_rank = rank;
}

void log_set_format(enum log_format format) {
  own_format = format;
}

void log_set_level(enum log_level level) {
  own_level = level;
}

// Each writes at `end`, and returns the new end.
static char *write_prefix(char *end, enum log_level level) {
  static const char *const NAMES[] = {"error", "warning", "info", "debug"};
  bool is_json = own_format == LOG_JSON;
  char now[CLOCK_DATE_BYTES];
  clock_write_date(now);
  end +=
      sprintf(end, is_json ? "{\"time\":\"%s\",\"level\":\"%s\"," : "%s %s: ", now, NAMES[level]);
  if (own_rank != NO_RANK) end += sprintf(end, is_json ? "\"rank\":%d," : "rank %d: ", own_rank);
  return is_json ? end + sprintf(end, "\"message\":\"") : end;
}

static char *write_escaped(char *end, const char *message) {
  bool is_json = own_format == LOG_JSON;
  for (; *message; message++) {
    unsigned char byte = (unsigned char)*message;
    if (byte < ' ' || byte == 0x7f) {
      end += sprintf(end, is_json ? "\\u%04x" : "\\x%02x", byte);
      continue;
    }
    if (is_json && (byte == '"' || byte == '\\')) *end++ = '\\';
    *end++ = *message;
  }
  return end;
}

void log_line(enum log_level level, const char *format, ...) {
  if (level > own_level) return;
  char message[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  if (own_format == LOG_JSON) utf8_repair(message);

  char line[FRAME_BYTES + MESSAGE_BYTES * ESCAPE_BYTES];
  char *end = write_escaped(write_prefix(line, level), message);
  end += sprintf(end, own_format == LOG_JSON ? "\"}\n" : "\n");
  // One write, so that the lines of ranks that share a terminal do not interleave.
  fwrite(line, 1, (size_t)(end - line), stderr);
}
