// Joining a group, and leaving it.
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/version.h"
#include "worker/control/link.h"

#define JOIN_PATH "/lockstep.control.Control/Join"

static const double LEAVE_WAIT_S = 5, LAST_WORDS_WAIT_S = 0.2;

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
  if (hello->version.len != strlen(LOCKSTEP_VERSION) ||
      memcmp(hello->version.data, LOCKSTEP_VERSION, hello->version.len) != 0)
    return error_input(error, "rank %u has version %.*s, and rank 0 has " LOCKSTEP_VERSION,
                       hello->rank, RPC_TEXT_ARGUMENTS(hello->version));
  if (hello->rank_count != rank_count || hello->rank == 0 || hello->rank >= rank_count)
    return error_input(error, "there is no rank %u of %u in this group of %u", hello->rank,
                       hello->rank_count, rank_count);
  if (control->stopping) return error_input(error, "the group is stopping");
  if (control->links[hello->rank].call)
    return error_input(error, "rank %u has already joined from %s", hello->rank,
                       control->links[hello->rank].member.host);
  return true;
}

static void on_hello(void *context, struct rpc_call *call, void *incoming) {
  struct control *control = context;
  const ControlMessage *message = incoming;
  struct error error;
  pthread_mutex_lock(&control->lock);
  if (check_hello(control, message, &error)) {
    struct link *link = &control->links[message->hello->rank];
    snprintf(link->member.host, HOST_NAME_BYTES, "%.*s", RPC_TEXT_ARGUMENTS(message->hello->host));
    link->member.pid = (int)message->hello->pid;
    link->call = call;
    rpc_call_hold(call);
    rpc_call_hand_over(call, &JOINED, link);
    pthread_cond_broadcast(&control->changed);
  } else {
    rpc_call_finish(call, RPC_INVALID_ARGUMENT, "%s", error.message);
  }
  pthread_mutex_unlock(&control->lock);
  rpc_message_free(incoming);
}

static bool lead(struct control *control, struct rpc_options options, struct error *error) {
  static const struct rpc_method JOIN = {.path = JOIN_PATH,
                                         .incoming = &lockstep__control__message__descriptor,
                                         .streams_requests = true,
                                         .on_message = on_hello};
  if (control->options.rank_count == 1) return true;
  control->server = rpc_server_bind(control->options.leader_address, options, error);
  if (control->server) rpc_server_start(control->server, &JOIN, 1, control);
  return control->server != NULL;
}

static bool follow(struct control *control, struct rpc_options options, struct error *error) {
  const struct control_options *own = &control->options;
  control->channel = rpc_channel_open(own->leader_address, options, error);
  if (!control->channel) return false;
  if (!rpc_channel_connect(control->channel, clock_now_s() + own->join_timeout_s))
    return error_failure(error, "rank 0 has not answered at %s within %g s", own->leader_address,
                         own->join_timeout_s);
  Lockstep__Control__Hello hello = LOCKSTEP__CONTROL__HELLO__INIT;
  hello.version = rpc_text(LOCKSTEP_VERSION);
  hello.rank = (uint32_t)own->rank;
  hello.rank_count = (uint32_t)own->rank_count;
  hello.host = rpc_text(control->links[own->rank].member.host);
  hello.pid = (uint32_t)getpid();
  ControlMessage message = CONTROL_MESSAGE;
  message.kind_case = MESSAGE_KIND(HELLO);
  message.hello = &hello;
  struct link *leader = &control->links[0];
  leader->call = rpc_channel_call(control->channel, &JOINED, leader, &message, INFINITY);
  return true;
}

struct control *control_open(const struct control_options *options, struct error *error) {
  struct control *control = NEW(struct control, 1);
  *control = (struct control){.options = *options,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .links = NEW(struct link, options->rank_count)};
  for (int rank = 0; rank < options->rank_count; rank++)
    control->links[rank] = (struct link){.control = control, .rank = rank};
  struct member *self = &control->links[options->rank].member;
  gethostname(self->host, HOST_NAME_BYTES - 1);
  self->pid = getpid();

  struct rpc_options rpc = {.thread_count = 1,
                            .max_message_bytes = INT_MAX,
                            .peer_timeout_s = options->rank_timeout_s,
                            .secret = options->token,
                            .bypasses_proxy = true};
  if ((options->rank == 0 ? lead : follow)(control, rpc, error)) return control;
  control_close(control);
  return NULL;
}

const char *control_address(const struct control *control) {
  return rpc_server_address(control->server);
}

const struct member *control_member(const struct control *control, int rank) {
  return &control->links[rank].member;
}

int control_await_followers(struct control *control, double deadline_s) {
  int rank = 1;
  pthread_mutex_lock(&control->lock);
  while (rank < control->options.rank_count) {
    if (control->links[rank].call)
      rank++;
    else if (!clock_wait_until(&control->changed, &control->lock, deadline_s))
      break;
  }
  pthread_mutex_unlock(&control->lock);
  return rank % control->options.rank_count;
}

void control_report_failure(struct control *control, const char *why) {
  if (control->options.rank_count == 1) return;
  ControlMessage message = CONTROL_MESSAGE;
  message.kind_case = MESSAGE_KIND(FAILURE);
  message.failure = rpc_text(why);
  link_send_to_all(control, &message);
  // The polling thread may be the one that is failing, so there is no reply to wait for.
  clock_sleep_s(LAST_WORDS_WAIT_S);
}

static void dismiss_followers(struct control *control) {
  Lockstep__Control__Empty empty = LOCKSTEP__CONTROL__EMPTY__INIT;
  ControlMessage message = CONTROL_MESSAGE;
  message.kind_case = MESSAGE_KIND(STOP);
  message.stop = &empty;
  link_send_to_all(control, &message);

  double deadline_s = clock_now_s() + LEAVE_WAIT_S;
  pthread_mutex_lock(&control->lock);
  for (int rank = 1; rank < control->options.rank_count; rank++)
    while (control->links[rank].call && !control->links[rank].closed &&
           clock_wait_until(&control->changed, &control->lock, deadline_s))
      continue;
  pthread_mutex_unlock(&control->lock);
}

void control_close(struct control *control) {
  pthread_mutex_lock(&control->lock);
  control->stopping = true;
  pthread_mutex_unlock(&control->lock);
  if (control->server) dismiss_followers(control);
  int rank_count = control->options.rank_count;
  for (int rank = 0; rank < rank_count; rank++)
    if (control->links[rank].call) rpc_call_release(control->links[rank].call);
  if (control->server) rpc_server_free(control->server);
  if (control->channel) rpc_channel_free(control->channel);

  for (struct link *link = control->links; link < control->links + rank_count; link++)
    for (int lane = 0; lane < LANE_COUNT; lane++) {
      for (size_t i = 0; i < link->lanes[lane].count; i++)
        rpc_message_free(link->lanes[lane].items[i]);
      array_free(&link->lanes[lane]);
    }
  free(control->links);
  free(control);
}
