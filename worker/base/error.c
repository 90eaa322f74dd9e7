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
#include "worker/base/numbers.h"
#include "worker/base/stall.h"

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

static atomic_flag dying = ATOMIC_FLAG_INIT;

static const int CRASHES[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV};
static struct sigaction earlier_actions[NSIG];
static _Atomic(void (*)(void)) last_clean_up;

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

// The earlier action is the default one or a sanitizer's. A fault comes again by itself.
static void on_crash(int number, siginfo_t *cause, void *context) {
  (void)context;
  last_clean_up();
  sigaction(number, &earlier_actions[number], NULL);
  if (cause->si_code <= SI_USER || number == SIGQUIT) raise(number);
}

void error_clean_up_at_death(void (*clean_up)(void)) {
  last_clean_up = clean_up;
  struct sigaction action = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  for (const int *number = CRASHES; number < CRASHES + COUNT_OF(CRASHES); number++) {
    sigaction(*number, NULL, &earlier_actions[*number]);
    if (earlier_actions[*number].sa_handler != SIG_IGN) sigaction(*number, &action, NULL);
  }
}

void fatal_hush(void) {
  atomic_flag_test_and_set(&dying);
}

static void exit_now(int signal_number) {
  (void)signal_number;
  _exit(ERROR_FAILURE);
}

void fatal(const char *format, ...) {
  while (atomic_flag_test_and_set(&dying)) pause();
  signal(SIGALRM, exit_now);
  alarm(FATAL_DEADLINE_S);

  char message[ERROR_MESSAGE_BYTES];
  FORMAT_INTO(message, format);
  double stall_s = stall_just_ended_s();
  if (stall_s) {
    log_debug("after a stall: %s", message);
    snprintf(message, sizeof message,
             "this rank itself stalled for %.1f s, and the others take such a silence for a loss: "
             "it was stopped, or starved of CPU or memory; see --rank-timeout",
             stall_s);
  }
  log_error("%s", message);
  if (last_clean_up) last_clean_up();
  pthread_mutex_lock(&last_words.lock);
  if (last_words.speak) last_words.speak(last_words.context, message);
  // Not exit(): the CUDA and NCCL destructors would wait for a stream that may never drain.
  _exit(ERROR_FAILURE);
}

void assert_failed(const char *condition, const char *file, int line) {
  log_error("bug: %s does not hold at %s:%d", condition, file, line);
  abort();
}
