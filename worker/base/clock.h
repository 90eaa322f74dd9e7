// Monotonic time, and waits that end at a deadline.
#pragma once

#include <pthread.h>
#include <stdbool.h>

double clock_now_s(void);
void clock_sleep_s(double seconds);

// Waits on `condition` until it is signalled, or returns false once `deadline_s` has passed.
// The deadline is a clock_now_s time, or INFINITY.
bool clock_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline_s);
