#include "worker/control/link.h"

#include <limits.h>
#include <signal.h>
#include <unistd.h>

#include "worker/base/thread.h"

// Each follower, and room for those that are being turned away.
enum { MAX_PEERS = 4 * CONTROL_MAX_RANKS };

struct rpc_options link_rpc_options(const struct control *control) {
  return (struct rpc_options){.thread_count = 1,
                              .max_message_bytes = INT_MAX,
                              .peer_timeout_s = control->options.rank_timeout_s,
                              .secret = control->options.token,
                              .tls = control->options.tls,
                              .max_connections = MAX_PEERS,
                              .max_calls = MAX_PEERS};
}

static char *name_of(const struct link *link) {
  if (link->rank == 0) return string_format("rank 0 at %s", link->control->options.address);
  return string_format("rank %d on %s (pid %d)", link->rank, link->member.host, link->member.pid);
}

static void *die(void *why) {
  fatal("%s", (char *)why);
}

// The polling thread must live on: last words wait behind any message that it has yet to see off.
static void fail(struct control *control, char *why) {
  if (control->has_failed)
    free(why);
  else
    thread_start(die, why);
  control->has_failed = true;
}

static void enqueue(struct link *link, ControlMessage *message) {
  struct control *control = link->control;
  pthread_mutex_lock(&control->lock);
  control->stopping |= message->kind_case == MESSAGE_KIND(STOP);
  enum lane lane = message->kind_case == MESSAGE_KIND(DATA) ? LANE_DATA : LANE_STEPS;
  array_push(&link->lanes[lane], message);
  pthread_mutex_unlock(&control->lock);
  pthread_cond_broadcast(&control->changed);
}

void link_on_message(void *context, struct rpc_call *call, void *incoming) {
  (void)call;
  struct link *link = context;
  ControlMessage *message = incoming;
  if (message->kind_case == MESSAGE_KIND(FAILURE)) {
    fail(link->control,
         string_format("%s has failed: %.*s", name_of(link), RPC_TEXT_ARGUMENTS(message->failure)));
  } else if (message->kind_case == MESSAGE_KIND(STOP_SIGNAL)) {
    if (link->rank == 0) _exit(0);
    kill(getpid(), SIGTERM);
  } else {
    enqueue(link, message);
    return;
  }
  rpc_message_free(message);
}

void link_on_close(void *context, struct rpc_call *call, enum rpc_code code, const char *why) {
  (void)call, (void)code;
  struct link *link = context;
  struct control *control = link->control;
  pthread_mutex_lock(&control->lock);
  bool expected = control->stopping;
  link->closed = true;
  pthread_cond_broadcast(&control->changed);
  pthread_mutex_unlock(&control->lock);
  if (expected) return;
  fail(control, string_format("lost %s: it has exited, or was silent for %g s%s%s", name_of(link),
                              control->options.rank_timeout_s, *why ? ": " : "", why));
}

ControlMessage *link_receive(struct link *link, enum lane lane) {
  struct control *control = link->control;
  pthread_mutex_lock(&control->lock);
  while (link->lanes[lane].count == 0) {
    // Nothing follows a stop. The leader has given up on the start, and it says why.
    if (control->stopping && link->rank == 0) _exit(ERROR_FAILURE);
    pthread_cond_wait(&control->changed, &control->lock);
  }
  ControlMessage **waiting = link->lanes[lane].items, *message = waiting[0];
  memmove(waiting, waiting + 1, --link->lanes[lane].count * sizeof(ControlMessage *));
  pthread_mutex_unlock(&control->lock);
  return message;
}

void link_send_to_all(struct control *control, const ControlMessage *message) {
  struct rpc_call *calls[CONTROL_MAX_RANKS];
  size_t count = 0;
  pthread_mutex_lock(&control->lock);
  for (int rank = 0; rank < control->options.rank_count; rank++)
    if (control->links[rank].call) calls[count++] = control->links[rank].call;
  pthread_mutex_unlock(&control->lock);
  rpc_call_send_to_all(calls, count, message);
}

void link_send_empty_to_all(struct control *control, Lockstep__Control__Message__KindCase kind) {
  Lockstep__Control__Empty empty = LOCKSTEP__CONTROL__EMPTY__INIT;
  ControlMessage message = CONTROL_MESSAGE;
  message.kind_case = kind;
  message.stop = &empty; // The kinds share a union.
  link_send_to_all(control, &message);
}
