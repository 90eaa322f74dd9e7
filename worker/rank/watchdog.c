#include "worker/rank/watchdog.h"

#include <math.h>

#include "worker/base/clock.h"
#include "worker/base/memory.h"
#include "worker/base/thread.h"

static const double PERIOD_S = 0.5;

struct watchdog {
  struct collective *collective;
  double step_timeout_s;
  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t stop;
  bool stopping;
  double deadline_s;
};

static void *watch(void *argument) {
  struct watchdog *watchdog = argument;
  pthread_mutex_lock(&watchdog->lock);
  while (!watchdog->stopping) {
    const char *failure = collective_failure(watchdog->collective);
    if (failure) {
      collective_await_better_cause();
      fatal("a collective has failed: %s", failure);
    }
    if (clock_now_s() > watchdog->deadline_s)
      fatal("a step has not finished within %g s; raise --step-timeout if it is merely slow",
            watchdog->step_timeout_s);
    clock_wait_until(&watchdog->stop, &watchdog->lock, clock_now_s() + PERIOD_S);
  }
  pthread_mutex_unlock(&watchdog->lock);
  return NULL;
}

struct watchdog *watchdog_start(struct collective *collective, double step_timeout_s) {
  struct watchdog *watchdog = NEW(struct watchdog, 1);
  *watchdog = (struct watchdog){.collective = collective,
                                .step_timeout_s = step_timeout_s,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .stop = PTHREAD_COND_INITIALIZER,
                                .deadline_s = INFINITY};
  watchdog->thread = thread_start(watch, watchdog);
  return watchdog;
}

void watchdog_stop(struct watchdog *watchdog) {
  pthread_mutex_lock(&watchdog->lock);
  watchdog->stopping = true;
  pthread_cond_signal(&watchdog->stop);
  pthread_mutex_unlock(&watchdog->lock);
  pthread_join(watchdog->thread, NULL);
  free(watchdog);
}

void watchdog_feed(struct watchdog *watchdog, bool busy) {
  pthread_mutex_lock(&watchdog->lock);
  watchdog->deadline_s = busy ? clock_now_s() + watchdog->step_timeout_s : INFINITY;
  pthread_mutex_unlock(&watchdog->lock);
}
