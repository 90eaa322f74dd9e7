// Monotonic time, waits that end at a deadline, and the date.
#pragma once

#include <pthread.h>
#include <stdbool.h>

double clock_now_s(void);
void clock_sleep_s(double seconds);

// Waits on `condition` until it is signalled, or returns false once `deadline_s` has passed.
// The deadline is a clock_now_s time, or INFINITY.
bool clock_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline_s);

// The date and time in UTC, as in 2025-01-31T12:00:00.000Z.
enum { CLOCK_DATE_BYTES = 48 };
void clock_write_date(char text[CLOCK_DATE_BYTES]);
