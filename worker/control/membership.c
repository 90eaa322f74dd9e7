// A rank's time in a group, from opening to leaving.
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/stall.h"
#include "worker/control/link.h"
#include "worker/control/stop_signal.h"

static const double LEAVE_WAIT_S = 5, CALL_OFF_WAIT_S = 1, LAST_WORDS_WAIT_S = 0.2;

// Peers give up after four fifths of --rank-timeout, if a ping of theirs has just gone out.
static const double STALL_SHARE = 0.75;

struct control *control_open(const struct control_options *options, struct error *error) {
  struct control *control = NEW(struct control, 1);
  *control = (struct control){.options = *options,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .links = NEW(struct link, options->rank_count),
                              .missing_count = options->rank_count - 1};
  for (int rank = 0; rank < options->rank_count; rank++)
    control->links[rank] = (struct link){.control = control, .rank = rank};
  struct member *self = &control->links[options->rank].member;
  gethostname(self->host, HOST_NAME_BYTES - 1);
  self->pid = getpid();
  stop_signal_set_control(control);
  if (options->rank_count > 1) stall_watch(STALL_SHARE * options->rank_timeout_s);
  if (options->rank != 0 || reception_open(control, error)) return control;
  control_close(control);
  return NULL;
}

bool control_join(struct control *control, const struct spawned *spawned, struct error *error) {
  return (control->options.rank == 0 ? reception_await : joining_await)(control, spawned, error);
}

const char *control_address(const struct control *control) {
  return rpc_server_address(control->server);
}

const struct member *control_member(const struct control *control, int rank) {
  return &control->links[rank].member;
}

void control_report_failure(struct control *control, const char *why) {
  if (control->options.rank_count == 1) return;
  ControlMessage message = CONTROL_MESSAGE;
  message.kind_case = MESSAGE_KIND(FAILURE);
  message.failure = rpc_text(why);
  link_send_to_all(control, &message);
  clock_sleep_s(LAST_WORDS_WAIT_S);
}

static void expect_ranks_to_leave(struct control *control) {
  pthread_mutex_lock(&control->lock);
  control->stopping = true;
  pthread_mutex_unlock(&control->lock);
}

static void dismiss_followers(struct control *control, Lockstep__Control__Message__KindCase word,
                              double wait_s) {
  link_send_empty_to_all(control, word);
  double deadline_s = clock_now_s() + wait_s;
  pthread_mutex_lock(&control->lock);
  for (int rank = 1; rank < control->options.rank_count; rank++)
    while (control->links[rank].call && !control->links[rank].closed &&
           clock_wait_until(&control->changed, &control->lock, deadline_s))
      continue;
  pthread_mutex_unlock(&control->lock);
}

void control_call_off(struct control *control) {
  expect_ranks_to_leave(control);
  dismiss_followers(control, MESSAGE_KIND(STOP_SIGNAL), CALL_OFF_WAIT_S);
}

void control_close(struct control *control) {
  expect_ranks_to_leave(control);
  stop_signal_set_control(NULL);
  if (control->server) dismiss_followers(control, MESSAGE_KIND(STOP), LEAVE_WAIT_S);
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
