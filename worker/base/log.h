// Log lines on standard error, with time, level and rank. Control characters are escaped, so that
// text from a user or a file cannot forge a line.
#pragma once

#include "worker/base/error.h"

// From the gravest.
enum log_level { LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG };

// As JSON, a line is one object: time, level, rank if it is known, and message.
enum log_format { LOG_TEXT, LOG_JSON };

// These hold for every later line. Call them before starting threads.
void log_set_rank(int rank);
void log_set_format(enum log_format format);
// Drops the lines that are less grave than `level`, which is LOG_INFO at first.
void log_set_level(enum log_level level);

void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_debug(...) log_line(LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_ERROR, __VA_ARGS__)
