#include "worker/engine/load_log.h"

#include <inttypes.h>

#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/base/thread.h"

struct load_log {
  struct engine_load (*read)(void *context);
  void *context;
  double period_s;
  pthread_t thread;

  // The latest reading, and its time.
  struct engine_load load;
  double read_s;

  pthread_mutex_t lock; // Guards the rest.
  pthread_cond_t stop;
  bool stopping;
};

static void log_period(struct load_log *log) {
  struct engine_load before = log->load, now = log->load = log->read(log->context);
  double began_s = log->read_s;
  log->read_s = clock_now_s();
  double elapsed_s = log->read_s - began_s;
  if (now.steps == before.steps && !now.running_requests && !now.waiting_requests) return;
  log_info("prefill %.1f tokens/s, generation %.1f tokens/s; requests: %d running, %d waiting, "
           "%" PRIu64 " preempted; KV cache %.1f%% used",
           (double)(now.prefilled_tokens - before.prefilled_tokens) / elapsed_s,
           (double)(now.generated_tokens - before.generated_tokens) / elapsed_s,
           now.running_requests, now.waiting_requests, now.preemptions - before.preemptions,
           100.0 * (double)now.kv_tokens_used / (double)now.kv_tokens_total);
}

// False once it is time to stop.
static bool await_period(struct load_log *log) {
  pthread_mutex_lock(&log->lock);
  while (!log->stopping && clock_wait_until(&log->stop, &log->lock, log->read_s + log->period_s))
    continue;
  bool goes_on = !log->stopping;
  pthread_mutex_unlock(&log->lock);
  return goes_on;
}

static void *run(void *log) {
  while (await_period(log)) log_period(log);
  return NULL;
}

struct load_log *load_log_start(struct engine_load (*read)(void *context), void *context,
                                double period_s) {
  struct load_log *log = NEW(struct load_log, 1);
  *log = (struct load_log){.read = read,
                           .context = context,
                           .period_s = period_s,
                           .load = read(context),
                           .read_s = clock_now_s(),
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .stop = PTHREAD_COND_INITIALIZER};
  log->thread = thread_start(run, log);
  return log;
}

void load_log_stop(struct load_log *log) {
  pthread_mutex_lock(&log->lock);
  log->stopping = true;
  pthread_cond_signal(&log->stop);
  pthread_mutex_unlock(&log->lock);
  pthread_join(log->thread, NULL);
  free(log);
}
