#include "worker/base/thread.h"

#include <string.h>

#include "worker/base/error.h"

pthread_t thread_start(void *(*run)(void *argument), void *argument) {
  pthread_t thread;
  int failure = pthread_create(&thread, NULL, run, argument);
  if (failure) fatal("cannot start a thread: %s", strerror(failure));
  return thread;
}
