// A follower's side of joining: it knocks until the leader is there.
#include <math.h>

#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/control/link.h"

static const double FIRST_PAUSE_S = 0.02;

static void on_message(void *context, struct rpc_call *call, void *incoming) {
  struct link *leader = context;
  struct control *control = leader->control;
  const ControlMessage *message = incoming;
  if (message->kind_case != MESSAGE_KIND(MISSING_COUNT)) {
    link_on_message(leader, call, incoming);
    return;
  }
  pthread_mutex_lock(&control->lock);
  control->has_joined = true;
  control->missing_count = (int)message->missing_count;
  pthread_cond_broadcast(&control->changed);
  pthread_mutex_unlock(&control->lock);
  rpc_message_free(incoming);
}

static void on_close(void *context, struct rpc_call *call, enum rpc_code code, const char *why) {
  struct link *leader = context;
  struct control *control = leader->control;
  bool is_leaders_word = code == RPC_INVALID_ARGUMENT || code == RPC_INTERNAL;
  pthread_mutex_lock(&control->lock);
  bool is_loss = control->has_joined && !(is_leaders_word && control->missing_count > 0);
  if (!is_loss) {
    if (code == RPC_UNAUTHENTICATED)
      error_input(&control->refusal, "rank 0 at %s has another token; see LOCKSTEP_CLUSTER_TOKEN",
                  control->options.address);
    else if (code == RPC_INVALID_ARGUMENT)
      error_input(&control->refusal, "%s", why);
    else
      error_failure(&control->refusal, "%s", why);
    control->may_knock_again = !is_leaders_word && code != RPC_UNAUTHENTICATED;
    pthread_cond_broadcast(&control->changed);
  }
  pthread_mutex_unlock(&control->lock);
  if (is_loss) link_on_close(leader, call, code, why);
}

// Each time on a new channel, which looks the leader's name up afresh.
static bool knock(struct control *control, struct error *error) {
  static const struct rpc_method JOIN = {.path = JOIN_PATH,
                                         .incoming = &lockstep__control__message__descriptor,
                                         .streams_requests = true,
                                         .on_message = on_message,
                                         .on_close = on_close};
  struct link *leader = &control->links[0];
  struct rpc_channel *earlier_channel = control->channel;
  struct rpc_call *earlier_call = leader->call;
  struct rpc_channel *channel =
      rpc_channel_open(control->options.address, link_rpc_options(control), error);
  if (!channel) return false;

  const struct member *self = control_member(control, control->options.rank);
  Lockstep__Control__Hello hello = LOCKSTEP__CONTROL__HELLO__INIT;
  hello.version = rpc_text(LINK_VERSION);
  hello.rank = (uint32_t)control->options.rank;
  hello.rank_count = (uint32_t)control->options.rank_count;
  hello.host = rpc_text(self->host);
  hello.pid = (uint32_t)self->pid;
  ControlMessage message = CONTROL_MESSAGE;
  message.kind_case = MESSAGE_KIND(HELLO);
  message.hello = &hello;
  pthread_mutex_lock(&control->lock);
  control->refusal.kind = ERROR_NONE;
  control->channel = channel;
  leader->call = rpc_channel_call(channel, &JOIN, leader, &message, INFINITY);
  pthread_mutex_unlock(&control->lock);
  // Only now, since gRPC can take a second to free a channel.
  if (earlier_call) rpc_call_release(earlier_call);
  if (earlier_channel) rpc_channel_free(earlier_channel);
  return true;
}

enum answer { ANSWER_WHOLE, ANSWER_NOT_YET, ANSWER_NEVER };

// Once it has joined, a follower leaves the deadline to the leader, which knows who is missing.
static enum answer await_answer(struct control *control, const struct spawned *spawned,
                                double deadline_s, struct error *error) {
  pthread_mutex_lock(&control->lock);
  bool is_intact = true;
  while (control->missing_count > 0 && !control->refusal.kind &&
         (control->has_joined || clock_now_s() < deadline_s) &&
         (is_intact = spawn_check(spawned, error)))
    clock_wait_until(&control->changed, &control->lock, clock_now_s() + JOIN_POLL_S);
  if (control->refusal.kind) *error = control->refusal;
  bool is_final = !is_intact || (control->refusal.kind && !control->may_knock_again);
  enum answer answer = control->missing_count == 0 ? ANSWER_WHOLE
                       : is_final                  ? ANSWER_NEVER
                                                   : ANSWER_NOT_YET;
  pthread_mutex_unlock(&control->lock);
  return answer;
}

bool joining_await(struct control *control, const struct spawned *spawned, struct error *error) {
  const struct control_options *options = &control->options;
  double started_s = clock_now_s(), pause_s = FIRST_PAUSE_S, notice_s = JOIN_NOTICE_S;
  error_failure(error, "nothing answers");
  while (knock(control, error)) {
    enum answer answer = await_answer(control, spawned, started_s + options->join_timeout_s, error);
    if (answer != ANSWER_NOT_YET) return answer == ANSWER_WHOLE;
    double waited_s = clock_now_s() - started_s;
    if (waited_s >= options->join_timeout_s)
      return error_prefix(error, "rank 0 was not reached at %s within %g s (see --join-timeout)",
                          options->address, options->join_timeout_s);
    if (waited_s > notice_s) {
      log_info("waiting for rank 0 at %s: %s", options->address, error->message);
      notice_s *= 2;
    }
    clock_sleep_s(pause_s);
    pause_s = fmin(2 * pause_s, JOIN_MAX_PAUSE_S);
  }
  return false;
}
