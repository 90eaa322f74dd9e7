#include "worker/base/stall.h"

#include <math.h>

#include "worker/base/clock.h"
#include "worker/base/thread.h"

static const double BEAT_S = 0.1, RECENT_S = 3;

static struct {
  pthread_mutex_t lock;
  double min_stall_s; // 0 while nobody watches.
  double beat_s, stall_s, stall_end_s;
} pulse = {.lock = PTHREAD_MUTEX_INITIALIZER};

// Whichever thread is first to run after a stall finds it.
double stall_just_ended_s(void) {
  pthread_mutex_lock(&pulse.lock);
  double now_s = clock_now_s(), gap_s = now_s - pulse.beat_s;
  pulse.beat_s = now_s;
  if (pulse.min_stall_s && gap_s >= pulse.min_stall_s) {
    pulse.stall_s = gap_s;
    pulse.stall_end_s = now_s;
  }
  double stall_s = now_s - pulse.stall_end_s < RECENT_S ? pulse.stall_s : 0;
  pthread_mutex_unlock(&pulse.lock);
  return stall_s;
}

static _Noreturn void *beat(void *unused) {
  (void)unused;
  for (;;) {
    clock_sleep_s(BEAT_S);
    stall_just_ended_s();
  }
}

void stall_watch(double min_stall_s) {
  pthread_mutex_lock(&pulse.lock);
  pulse.min_stall_s = fmax(min_stall_s, 2 * BEAT_S);
  pulse.beat_s = clock_now_s();
  pthread_mutex_unlock(&pulse.lock);
  pthread_detach(thread_start(beat, NULL));
}
