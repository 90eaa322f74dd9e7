#include "worker/rpc/poller.h"

#include <grpc/support/log.h>
#include <limits.h>
#include <math.h>

#include "worker/base/clock.h"
#include "worker/base/thread_pool.h"

enum { MIN_PING_INTERVAL_MS = 10, RECONNECT_MS = 100, MAX_RECONNECT_MS = 1000 };

static void add_argument(grpc_channel_args *arguments, const char *key, double value) {
  ASSERT(arguments->num_args < RPC_MAX_ARGUMENTS);
  arguments->args[arguments->num_args++] = (grpc_arg){
      .type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = (int)fmin(value, INT_MAX)};
}

grpc_channel_args rpc_arguments(const struct rpc_options *options,
                                grpc_arg storage[RPC_MAX_ARGUMENTS]) {
  grpc_channel_args arguments = {.args = storage};
  add_argument(&arguments, GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, options->max_message_bytes);
  // With it, a second server would silently share the port.
  add_argument(&arguments, GRPC_ARG_ALLOW_REUSEPORT, false);
  add_argument(&arguments, GRPC_ARG_ENABLE_HTTP_PROXY, !options->bypasses_proxy);
  add_argument(&arguments, GRPC_ARG_ENABLE_RETRIES, false);
  add_argument(&arguments, GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, RECONNECT_MS);
  add_argument(&arguments, GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, MAX_RECONNECT_MS);
  // Peers and gateways may ping a connection that is otherwise idle, as often as they like.
  add_argument(&arguments, GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, true);
  add_argument(&arguments, GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  add_argument(&arguments, GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  add_argument(&arguments, GRPC_ARG_HTTP2_MIN_SENT_PING_INTERVAL_WITHOUT_DATA_MS,
               MIN_PING_INTERVAL_MS);
  add_argument(&arguments, GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
               MIN_PING_INTERVAL_MS);
  if (options->peer_timeout_s > 0) {
    add_argument(&arguments, GRPC_ARG_KEEPALIVE_TIME_MS, options->peer_timeout_s * 200);
    add_argument(&arguments, GRPC_ARG_KEEPALIVE_TIMEOUT_MS, options->peer_timeout_s * 800);
  }
  return arguments;
}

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
