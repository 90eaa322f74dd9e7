#include "worker/base/error.h"

#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "worker/base/log.h"

#define FORMAT_INTO(text, format)                                                                  \
  do {                                                                                             \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    vsnprintf(text, sizeof(text), format, arguments);                                              \
    va_end(arguments);                                                                             \
  } while (0)

static struct {
  pthread_mutex_t lock;
  void (*speak)(void *context, const char *message);
  void *context;
} last_words = {.lock = PTHREAD_MUTEX_INITIALIZER};

bool error_input(struct error *error, const char *format, ...) {
  error->kind = ERROR_INPUT;
  FORMAT_INTO(error->message, format);
  return false;
}

bool error_failure(struct error *error, const char *format, ...) {
  error->kind = ERROR_FAILURE;
  FORMAT_INTO(error->message, format);
  return false;
}

bool error_prefix(struct error *error, const char *format, ...) {
  struct error cause = *error;
  FORMAT_INTO(error->message, format);
  size_t used = strlen(error->message);
  snprintf(error->message + used, sizeof error->message - used, ": %.*s", ERROR_MESSAGE_BYTES - 3,
           cause.message);
  return false;
}

void fatal_set_last_words(void (*speak)(void *context, const char *message), void *context) {
  pthread_mutex_lock(&last_words.lock);
  last_words.speak = speak;
  last_words.context = context;
  pthread_mutex_unlock(&last_words.lock);
}

static void exit_now(int signal_number) {
  (void)signal_number;
  _exit(ERROR_FAILURE);
}

void fatal(const char *format, ...) {
  static atomic_flag dying = ATOMIC_FLAG_INIT;
  while (atomic_flag_test_and_set(&dying)) pause();
  signal(SIGALRM, exit_now);
  alarm(FATAL_DEADLINE_S);

  char message[ERROR_MESSAGE_BYTES];
  FORMAT_INTO(message, format);
  log_error("%s", message);
  pthread_mutex_lock(&last_words.lock);
  if (last_words.speak) last_words.speak(last_words.context, message);
  // Not exit(): the CUDA and NCCL destructors would wait for a stream that may never drain.
  _exit(ERROR_FAILURE);
}

void assert_failed(const char *condition, const char *file, int line) {
  log_error("bug: %s does not hold at %s:%d", condition, file, line);
  abort();
}
