// The three kinds of error: one that a caller handles, one that ends the process, and a bug.
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

enum { ERROR_MESSAGE_BYTES = 768 };

// The values are the program's exit statuses.
enum error_kind {
  ERROR_NONE = 0,
  ERROR_FAILURE = 1, // The machine, the network or a peer let us down.
  ERROR_INPUT = 2,   // A bad option, checkpoint or request.
};

// One line that names the cause and, where there is one, the remedy.
struct error {
  enum error_kind kind;
  char message[ERROR_MESSAGE_BYTES];
};

// Both fill in `error` and return false, for `return error_input(error, ...)`.
bool error_input(struct error *error, const char *format, ...) PRINTF_LIKE(2);
bool error_failure(struct error *error, const char *format, ...) PRINTF_LIKE(2);

// Puts "<context>: " before the message, and returns false.
bool error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2);

// Logs the message, runs the last words, and exits with status 1 within FATAL_DEADLINE_S whatever
// the other threads are stuck in. Of several threads that call it, the first one speaks.
// After a stall (see stall.h), it names that instead of what the stall has led to.
enum { FATAL_DEADLINE_S = 2 };
__attribute__((noreturn)) void fatal(const char *format, ...) PRINTF_LIKE(1);

// What `fatal` does before it exits, such as telling clients why. One at a time; NULL for none.
void fatal_set_last_words(void (*speak)(void *context, const char *message), void *context);

// For a thread that is about to end the process in good order: a later `fatal` just waits for that.
void fatal_hush(void);

// Has `clean_up` run on `fatal`, a failed assertion or a crash, so it must be safe in a signal
// handler. Call it once.
void error_clean_up_at_death(void (*clean_up)(void));

// Checks an invariant, in release builds too.
#define ASSERT(condition) ((condition) ? (void)0 : assert_failed(#condition, __FILE__, __LINE__))
__attribute__((noreturn)) void assert_failed(const char *condition, const char *file, int line);
