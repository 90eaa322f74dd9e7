// The leader's side of joining. Only a caller with the token gets this far.
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/control/link.h"
#include "worker/control/rank_list.h"

// How long a leader whose launch has failed stays for ranks that have not heard of it.
static const double TELLING_WAIT_S = 10;

static const struct rpc_method JOINED = {.path = JOIN_PATH,
                                         .incoming = &lockstep__control__message__descriptor,
                                         .streams_requests = true,
                                         .on_message = link_on_message,
                                         .on_close = link_on_close};

static bool check_hello(const struct control *control, const ControlMessage *message,
                        struct error *error) {
  if (message->kind_case != MESSAGE_KIND(HELLO)) return error_input(error, "expected a hello");
  const Lockstep__Control__Hello *hello = message->hello;
  uint32_t rank_count = (uint32_t)control->options.rank_count;
  const struct member *self = &control->links[0].member;
  if (control->missing_count == 0)
    error_input(error, "a whole group has this port already, led by pid %d on %s; see --leader",
                self->pid, self->host);
  else if (!rpc_text_is(hello->version, LINK_VERSION))
    error_input(error, "it has version %.*s, and rank 0 has " LINK_VERSION,
                RPC_TEXT_ARGUMENTS(hello->version));
  else if (hello->rank_count != rank_count || hello->rank >= rank_count)
    error_input(error, "it has --tp %u, and rank 0 has --tp %u", hello->rank_count, rank_count);
  else if (hello->rank == 0 || control->links[hello->rank].call)
    error_input(error, "there is already a rank %u, on %s", hello->rank,
                control->links[hello->rank].member.host);
  else if (control->stopping)
    error_failure(error, "the group is stopping");
  else
    return true;
  return error_prefix(error, "rank %u on %.*s cannot join", hello->rank,
                      RPC_TEXT_ARGUMENTS(hello->host));
}

static void send_missing_count(struct rpc_call *call, int count) {
  ControlMessage message = CONTROL_MESSAGE;
  message.kind_case = MESSAGE_KIND(MISSING_COUNT);
  message.missing_count = (uint32_t)count;
  rpc_call_send(call, &message);
}

// With the lock held.
static void welcome(struct control *control, struct rpc_call *call,
                    const Lockstep__Control__Hello *hello) {
  struct link *link = &control->links[hello->rank];
  snprintf(link->member.host, HOST_NAME_BYTES, "%.*s", RPC_TEXT_ARGUMENTS(hello->host));
  link->member.pid = (int)hello->pid;
  link->call = call;
  rpc_call_hold(call);
  rpc_call_hand_over(call, &JOINED, link);
  if (--control->missing_count > 0) {
    send_missing_count(call, control->missing_count);
    return;
  }
  for (int rank = 1; rank < control->options.rank_count; rank++)
    send_missing_count(control->links[rank].call, 0);
}

static enum rpc_code code_of(const struct error *error) {
  return error->kind == ERROR_INPUT ? RPC_INVALID_ARGUMENT : RPC_INTERNAL;
}

static void turn_away(struct rpc_call *call, const struct error *why) {
  rpc_call_finish(call, code_of(why), "%s", why->message);
}

// With the lock held. A node with another --tp has its ranks at the same share of the whole.
static void note_knock(struct control *control, const Lockstep__Control__Hello *hello) {
  if (hello->rank >= hello->rank_count) return;
  uint64_t rank = (uint64_t)hello->rank * (uint64_t)control->options.rank_count / hello->rank_count;
  control->links[rank].has_knocked = true;
}

// A rank that does not fit means that the launch is wrong, unless the group is already whole.
static void on_hello(void *context, struct rpc_call *call, void *incoming) {
  struct control *control = context;
  const ControlMessage *message = incoming;
  struct error error;
  pthread_mutex_lock(&control->lock);
  if (message->kind_case == MESSAGE_KIND(HELLO)) note_knock(control, message->hello);
  if (control->missing_count > 0 && control->refusal.kind) {
    turn_away(call, &control->refusal);
  } else if (check_hello(control, message, &error)) {
    welcome(control, call, message->hello);
  } else {
    turn_away(call, &error);
    if (control->missing_count == 0)
      log_warning("%s", error.message);
    else if (message->kind_case == MESSAGE_KIND(HELLO) && !control->refusal.kind)
      control->refusal = error;
  }
  pthread_cond_broadcast(&control->changed);
  pthread_mutex_unlock(&control->lock);
  rpc_message_free(incoming);
}

bool reception_open(struct control *control, struct error *error) {
  static const struct rpc_method JOIN = {.path = JOIN_PATH,
                                         .incoming = &lockstep__control__message__descriptor,
                                         .streams_requests = true,
                                         .on_message = on_hello};
  if (control->options.rank_count == 1) return true;
  control->server = rpc_server_bind(control->options.address, link_rpc_options(control), error);
  if (!control->server) return error_prefix(error, "the port for ranks (see --leader)");
  rpc_server_start(control->server, &JOIN, 1, control);
  return true;
}

static struct rank_list list_missing(const struct control *control) {
  bool is_missing[CONTROL_MAX_RANKS] = {false};
  for (int rank = 1; rank < control->options.rank_count; rank++)
    is_missing[rank] = !control->links[rank].call;
  return rank_list_of(is_missing, control->options.rank_count);
}

// With the lock held.
static bool await_followers(struct control *control, const struct spawned *spawned,
                            struct error *error) {
  double timeout_s = control->options.join_timeout_s, started_s = clock_now_s();
  for (double notice_s = JOIN_NOTICE_S; control->missing_count > 0 && !control->refusal.kind;) {
    double waited_s = clock_now_s() - started_s;
    if (!spawn_check(spawned, error)) return false;
    if (waited_s > timeout_s)
      return error_failure(error, "%s did not join within %g s; see --join-timeout",
                           list_missing(control).text, timeout_s);
    if (waited_s > notice_s) {
      log_info("waiting at %s for %s", control_address(control), list_missing(control).text);
      notice_s *= 2;
    }
    clock_wait_until(&control->changed, &control->lock, clock_now_s() + JOIN_POLL_S);
  }
  *error = control->refusal;
  return !error->kind;
}

// With the lock held. The launched processes speak for the ranks that they have spawned.
static bool have_all_knocked(const struct control *control, const struct spawned *spawned) {
  int process_ranks = 1 + (int)spawned->count;
  for (int rank = process_ranks; rank < control->options.rank_count; rank += process_ranks)
    if (!control->links[rank].has_knocked) return false;
  return true;
}

// With the lock held. A follower that is between two knocks would otherwise wait out its
// --join-timeout.
static void tell_followers(struct control *control, const struct spawned *spawned, double wait_s) {
  for (int rank = 1; rank < control->options.rank_count; rank++)
    if (control->links[rank].call) turn_away(control->links[rank].call, &control->refusal);
  if (wait_s > JOIN_NOTICE_S && !have_all_knocked(control, spawned))
    log_warning("staying for up to %g s to tell the other nodes: %s", wait_s,
                control->refusal.message);
  double deadline_s = clock_now_s() + wait_s;
  while (!have_all_knocked(control, spawned) &&
         clock_wait_until(&control->changed, &control->lock, deadline_s))
    continue;
}

bool reception_await(struct control *control, const struct spawned *spawned, struct error *error) {
  // Once this has passed, only a node that has just started is worth waiting for.
  double timeout_at_s = clock_now_s() + control->options.join_timeout_s;
  pthread_mutex_lock(&control->lock);
  bool is_whole = await_followers(control, spawned, error);
  if (!is_whole) {
    control->stopping = true;
    control->refusal = *error;
    tell_followers(control, spawned,
                   clock_now_s() < timeout_at_s ? TELLING_WAIT_S : 2 * JOIN_MAX_PAUSE_S);
  }
  pthread_mutex_unlock(&control->lock);
  if (is_whole) return true;
  rpc_server_refuse_all(control->server, code_of(error), error->message);
  rpc_server_hang_up(control->server, clock_now_s());
  return false;
}
