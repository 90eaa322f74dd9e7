// Starting a thread.
#pragma once

#include <pthread.h>

// The caller joins or detaches it. Failing to start it is fatal.
pthread_t thread_start(void *(*run)(void *argument), void *argument);
