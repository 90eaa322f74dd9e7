// Log lines on standard error, with time, level and rank. Control characters are escaped, so that
// text from a user or a file cannot forge a line.
#pragma once

#include "worker/base/error.h"

enum log_level { LOG_INFO, LOG_WARNING, LOG_ERROR };

// As JSON, a line is one object: time, level, rank if it is known, and message.
enum log_format { LOG_TEXT, LOG_JSON };

// Both hold for every later line. Call them before starting threads.
void log_set_rank(int rank);
void log_set_format(enum log_format format);

void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_ERROR, __VA_ARGS__)
