#include "worker/cli/team.h"

#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/deadline.h"
#include "worker/base/log.h"
#include "worker/base/thread_pool.h"

static const double JOIN_POLL_S = 0.05, EXIT_WAIT_S = 20;

void team_init(struct team *team, const struct group_options *options, int rank) {
  log_set_rank(rank);
  nccl_set_environment(rank, options->shares_gpu);
  *team = (struct team){.options = *options, .rank = rank};
}

static void speak_last_words(void *context, const char *message) {
  struct team *team = context;
  const char *ready_path = team->ready_path;
  struct collective *collective = team->collective;
  struct rpc_server *server = team->server;
  if (ready_path) unlink(ready_path);
  if (server) rpc_server_refuse_all(server, RPC_UNAVAILABLE, message);
  if (collective && collective->abort) collective->abort(collective);
  control_report_failure(team->control, message);
}

static bool open_control(struct team *team, const char *address, const char *token,
                         struct error *error) {
  struct control_options options = {.rank = team->rank,
                                    .rank_count = team->options.rank_count,
                                    .leader_address = address,
                                    .token = token,
                                    .rank_timeout_s = team->options.rank_timeout_s,
                                    .join_timeout_s = team->options.join_timeout_s};
  team->control = control_open(&options, error);
  if (team->control) fatal_set_last_words(speak_last_words, team);
  return team->control != NULL;
}

bool team_lead(struct team *team, char **argv, const char *model_folder, struct error *error) {
  spawn_make_token(team->token);
  if (!open_control(team, "127.0.0.1:0", team->token, error)) return false;
  if (team->options.rank_count == 1) return true;
  struct spawn_order order = {.leader_address = control_address(team->control),
                              .token = team->token,
                              .model_folder = model_folder};
  spawn_followers(&team->spawned, argv, team->options.rank_count, order);
  double deadline_s = clock_now_s() + team->options.join_timeout_s;
  for (;;) {
    int missing = control_await_followers(team->control, clock_now_s() + JOIN_POLL_S);
    if (!missing) return true;
    if (!spawn_check(&team->spawned, error)) return false;
    if (clock_now_s() > deadline_s)
      return error_failure(error, "rank %d has not joined within %g s; see --join-timeout", missing,
                           team->options.join_timeout_s);
  }
}

void team_follow(struct team *team, const struct spawn_order *order) {
  struct error error;
  if (!open_control(team, order->leader_address, order->token, &error)) fatal("%s", error.message);
}

bool team_agree(struct team *team, bool succeeded, struct error *error) {
  struct error own = succeeded ? (struct error){0} : *error;
  struct error *all = NEW(struct error, team->options.rank_count);
  control_gather(team->control, &own, sizeof own, all);
  for (int rank = 1; rank < team->options.rank_count && !own.kind; rank++)
    if (all[rank].kind) {
      own = all[rank];
      error_prefix(&own, "rank %d on %s", rank, control_member(team->control, rank)->host);
    }
  free(all);
  control_broadcast(team->control, &own, sizeof own);
  *error = own;
  return own.kind == ERROR_NONE;
}

bool team_open_device(struct team *team, enum dtype checkpoint_dtype, struct error *error) {
  int thread_count = MAX(thread_pool_core_count() / team->placement.sharer_count, 1);
  team->device = team->placement.kind == DEVICE_CUDA
                     ? cuda_device_open(checkpoint_dtype, team->placement.gpu, error)
                     : cpu_device_open(checkpoint_dtype, thread_count);
  return team->device != NULL;
}

void team_open_collective(struct team *team, size_t max_count) {
  struct transport ranks = {team->control, team->rank, team->options.rank_count, control_gather,
                            control_broadcast};
  if (team->placement.kind == DEVICE_CPU || ranks.rank_count == 1) {
    team->collective = host_collective_open(team->device, ranks, max_count);
    return;
  }
  struct deadline *deadline =
      deadline_start(team->options.join_timeout_s, "connecting the GPUs (see --join-timeout)");
  team->collective = nccl_collective_open(team->device, ranks, max_count);
  if (team->options.all_reduce == ALL_REDUCE_PEER)
    team->collective = peer_collective_open(team->collective, team->placement.sharer_count > 1);
  deadline_meet(deadline);
}

static void close_collective(struct collective *collective) {
  struct deadline *deadline = deadline_start(EXIT_WAIT_S, "disconnecting from the other ranks");
  collective->close(collective);
  deadline_meet(deadline);
}

bool team_close(struct team *team) {
  fatal_set_last_words(NULL, NULL);
  if (team->control) control_close(team->control);
  struct device *device = team->device;
  struct collective *collective = team->collective;
  if (device) {
    device->adopt(device);
    if (device->drop_graphs) device->drop_graphs(device);
    if (collective) close_collective(collective);
    device->close(device);
  }
  // Followers that never got as far as summing have nothing to wind down.
  return spawn_reap(&team->spawned, clock_now_s() + (collective ? EXIT_WAIT_S : 0));
}
