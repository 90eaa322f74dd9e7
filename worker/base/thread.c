#include "worker/base/thread.h"

#include <string.h>

#include "worker/base/error.h"

// The default of 8 MiB would count in full, for each thread, against a limit on memory.
enum { STACK_BYTES = 2 << 20 };

pthread_t thread_start(void *(*run)(void *argument), void *argument) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  int failure = pthread_create(&thread, &attributes, run, argument);
  pthread_attr_destroy(&attributes);
  if (failure) fatal("cannot start a thread: %s", strerror(failure));
  return thread;
}
