#include "worker/rpc/poller.h"

#include <grpc/support/log.h>
#include <math.h>
#include <openssl/crypto.h>

#include "worker/base/clock.h"
#include "worker/base/thread.h"

gpr_timespec rpc_deadline(double deadline_s) {
  if (isinf(deadline_s)) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  int64_t left_us = (int64_t)((deadline_s - clock_now_s()) * 1e6);
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_micros(left_us, GPR_TIMESPAN));
}

static void *poll_queue(void *argument) {
  struct rpc_poller *poller = argument;
  for (;;) {
    grpc_event next = grpc_completion_queue_next(poller->queue, rpc_deadline(INFINITY), NULL);
    if (next.type == GRPC_QUEUE_SHUTDOWN) return NULL;
    struct rpc_event *event = next.tag;
    struct rpc_call *call = event->call;
    event->handle(event, next.success);
    if (call) rpc_call_release(call);
  }
}

static void drop_log_line(gpr_log_func_args *line) {
  (void)line;
}

// gRPC stays up until the process exits: its shutdown would only cost time.
static void start_grpc(void) {
  // Its errors reach us as statuses, so its own log is for those who ask.
  if (!getenv("GRPC_VERBOSITY")) gpr_set_log_function(drop_log_line);
  // Clusters name their hosts in ways that only the C library knows, such as LDAP.
  setenv("GRPC_DNS_RESOLVER", "native", false);
  // OpenSSL must stay up too: one of gRPC's threads may be in a handshake at the exit.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
  grpc_init();
}

void rpc_poller_start(struct rpc_poller *poller, struct rpc_options options) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_grpc);
  *poller = (struct rpc_poller){
      .options = options,
      .authorization = options.secret ? string_format("Bearer %s", options.secret) : NULL,
      .queue = grpc_completion_queue_create_for_next(NULL),
      .threads = NEW(pthread_t, options.thread_count),
      .lock = PTHREAD_MUTEX_INITIALIZER,
      .changed = PTHREAD_COND_INITIALIZER};
  for (int i = 0; i < options.thread_count; i++)
    poller->threads[i] = thread_start(poll_queue, poller);
}

void rpc_poller_stop(struct rpc_poller *poller) {
  pthread_mutex_lock(&poller->lock);
  while (!LIST_EMPTY(&poller->calls)) pthread_cond_wait(&poller->changed, &poller->lock);
  pthread_mutex_unlock(&poller->lock);
  grpc_completion_queue_shutdown(poller->queue);
  for (int i = 0; i < poller->options.thread_count; i++) pthread_join(poller->threads[i], NULL);
  grpc_completion_queue_destroy(poller->queue);
  free(poller->threads);
  free(poller->authorization);
}
