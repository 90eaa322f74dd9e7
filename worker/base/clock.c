#include "worker/base/clock.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <time.h>

static struct timespec to_timespec(double seconds) {
  double whole = floor(seconds);
  return (struct timespec){.tv_sec = (time_t)whole, .tv_nsec = (long)((seconds - whole) * 1e9)};
}

double clock_now_s(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void clock_sleep_s(double seconds) {
  struct timespec until = to_timespec(clock_now_s() + seconds);
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) continue;
}

bool clock_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline_s) {
  if (isinf(deadline_s)) return pthread_cond_wait(condition, lock) == 0;
  struct timespec until = to_timespec(deadline_s);
  return pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until) == 0;
}

void clock_write_date(char text[CLOCK_DATE_BYTES]) {
  struct timespec now;
  struct tm utc;
  clock_gettime(CLOCK_REALTIME, &now);
  size_t size = strftime(text, CLOCK_DATE_BYTES, "%FT%T", gmtime_r(&now.tv_sec, &utc));
  snprintf(text + size, CLOCK_DATE_BYTES - size, ".%03ldZ", now.tv_nsec / 1000000);
}
