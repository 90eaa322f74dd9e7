#include "worker/base/deadline.h"

#include "worker/base/clock.h"
#include "worker/base/memory.h"
#include "worker/base/thread.h"

struct deadline {
  double timeout_s;
  const char *task, *advice;
  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  bool is_met;
};

static void *enforce(void *argument) {
  struct deadline *deadline = argument;
  double end_s = clock_now_s() + deadline->timeout_s;
  pthread_mutex_lock(&deadline->lock);
  while (!deadline->is_met && clock_wait_until(&deadline->changed, &deadline->lock, end_s))
    continue;
  if (!deadline->is_met)
    fatal("%s has taken more than %g s; %s", deadline->task, deadline->timeout_s, deadline->advice);
  pthread_mutex_unlock(&deadline->lock);
  return NULL;
}

struct deadline *deadline_start(double timeout_s, const char *task, const char *advice) {
  struct deadline *deadline = NEW(struct deadline, 1);
  *deadline = (struct deadline){.timeout_s = timeout_s,
                                .task = task,
                                .advice = advice,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER};
  deadline->thread = thread_start(enforce, deadline);
  return deadline;
}

void deadline_meet(struct deadline *deadline) {
  pthread_mutex_lock(&deadline->lock);
  deadline->is_met = true;
  pthread_cond_signal(&deadline->changed);
  pthread_mutex_unlock(&deadline->lock);
  pthread_join(deadline->thread, NULL);
  free(deadline);
}
