// How a process finds its place in a team, joins it, and leaves.
#include "worker/group/team.h"

#include <stdio.h>

#include "collective/nccl_library.h"
#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/control/stop_signal.h"
#include "worker/control/token.h"
#include "worker/serve/roster.h"

static const double EXIT_WAIT_S = 20;

static bool find_token(struct group_options *options, struct error *error) {
  const struct launch *launch = &options->launch;
  char *token = options->cluster.secret;
  if (launch->process_count == 1) token_make(token);
  if (*token) return true;
  if (launch->is_on_loopback) return token_of_user(token, error);
  return error_input(error,
                     "ranks that meet at %s need a secret: give every node the same "
                     "LOCKSTEP_CLUSTER_TOKEN or --cluster-token-file",
                     launch->leader_address);
}

bool team_find_place(struct group_options *options, struct error *error) {
  log_set_level(options->log_level);
  struct launch *launch = &options->launch;
  struct launch_options given = {options->rank_count, options->node_count, options->node_rank,
                                 options->leader, options->lone_rank_count};
  if (!launch_find(given, launch, error)) return false;
  options->rank_count = launch->rank_count;
  struct spawn_order order;
  options->is_spawned = spawn_read_order(&order);
  if (options->is_spawned) {
    launch->rank = order.rank;
    launch->is_first_on_host = false;
    snprintf(launch->leader_address, sizeof launch->leader_address, "%s", order.leader_address);
    snprintf(options->cluster.secret, sizeof options->cluster.secret, "%s", order.token);
  }
  log_set_rank(launch->rank);
  if (!access_settle_tls(&options->cluster, error)) return false;
  if (!options->is_spawned &&
      !(access_read(&options->cluster, error) && find_token(options, error)))
    return false;
  if (options->rank_count > 1 && options->device != CHOOSE_CPU && nccl_version())
    nccl_set_environment(launch->rank, options->shares_gpu, launch->is_on_loopback);
  stop_signal_catch(launch->rank == 0);
  return true;
}

static void speak_last_words(void *context, const char *message) {
  struct team *team = context;
  struct collective *collective = team->collective;
  struct rpc_server *server = team->server;
  struct roster *roster = team->roster;
  double deadline_s = clock_now_s() + ROSTER_LAST_WORDS_S;
  if (roster) roster_cut_off(roster, message);
  if (server) rpc_server_refuse_all(server, RPC_UNAVAILABLE, message);
  if (roster) roster_await_empty(roster, deadline_s);
  if (team->options.on_fatal) team->options.on_fatal(message);
  collective_abort(collective);
  control_report_failure(team->control, message);
}

static bool compare_options(struct team *team, struct error *error) {
  struct trait traits[GROUP_MAX_OPTIONS];
  size_t count = group_options_list_traits(&team->options, traits);
  return control_compare(team->control, traits, count, error);
}

bool team_form(struct team *team, const struct group_options *options, char **argv,
               struct error *error) {
  *team = (struct team){.options = *options, .rank = options->launch.rank};
  const struct launch *launch = &team->options.launch;
  struct control_options control = {.rank = team->rank,
                                    .rank_count = launch->rank_count,
                                    .address = team->rank ? launch->leader_address
                                                          : launch->listen_address,
                                    .token = team->options.cluster.secret,
                                    .tls = options->cluster.tls,
                                    .rank_timeout_s = options->rank_timeout_s,
                                    .join_timeout_s = options->join_timeout_s};
  team->control = control_open(&control, error);
  if (!team->control) return false;
  fatal_set_last_words(speak_last_words, team);
  int spawn_count = options->is_spawned ? 0 : launch->rank_count / launch->process_count - 1;
  if (spawn_count) {
    // Linux takes a wildcard for this host.
    const char *address = team->rank ? control.address : control_address(team->control);
    spawn_ranks(&team->spawned, argv, spawn_count,
                (struct spawn_order){team->rank + 1, address, control.token});
  }
  if (launch->is_launchers_child && !options->is_spawned) launch_watch_parent();
  team->is_whole = control_join(team->control, &team->spawned, error);
  if (team->is_whole && team->rank == 0 && launch->process_count > 1)
    log_info("all %d ranks have joined at %s", launch->rank_count, launch->leader_address);
  return team->is_whole && compare_options(team, error);
}

bool team_leave(struct team *team, bool succeeded, struct error *error) {
  if (team->is_whole && team->rank != 0) control_await_stop(team->control);
  fatal_set_last_words(NULL, NULL);
  if (team->control) control_close(team->control);
  struct device *device = team->device;
  if (device) {
    device->adopt(device);
    if (device->drop_graphs) device->drop_graphs(device);
    while (team->collective) team_close_path(team);
    device->close(device);
  }
  topology_free(&team->topology);
  // Ranks that have not joined have not been told to stop.
  double deadline_s = clock_now_s() + (team->is_whole ? EXIT_WAIT_S : 0);
  bool clean = spawn_reap(&team->spawned, deadline_s, succeeded ? error : &(struct error){0});
  if (team->options.is_spawned && team->is_whole) exit(succeeded ? 0 : (int)error->kind);
  return succeeded && clean;
}
