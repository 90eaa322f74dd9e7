#include "worker/cli/group.h"

#include <libgen.h>
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/base/file.h"
#include "worker/base/log.h"
#include "worker/base/thread_pool.h"
#include "worker/engine/follower.h"
#include "worker/model/hub.h"

// What each rank tells the leader once it is ready for its KV cache.
struct report {
  char device[DEVICE_NAME_BYTES];
  uint64_t weight_bytes;
  int64_t pages_that_fit;
};

// Everything that can be checked before a device is opened or a rank started.
static bool open_model(struct group *group, struct error *error) {
  const struct group_options *options = &group->team.options;
  if (!model_config_load(group->folder, &group->config, error) ||
      !shard_check(&group->config, MAX(options->rank_count, options->shard_of), error))
    return false;
  group->checkpoint = options->random_weights
                          ? checkpoint_random(&group->config)
                          : checkpoint_open(group->folder, &group->config, error);
  return group->checkpoint &&
         sizing_place_rank(options, group->team.rank, &group->team.placement, error) &&
         sizing_step_limits(options, &group->config, group->team.placement.kind, &group->limits,
                            error);
}

static bool load_rank(struct group *group, bool has_model, struct error *error) {
  struct team *team = &group->team;
  const struct group_options *options = &team->options;
  bool has_device = has_model && team_open_device(team, checkpoint_dtype(group->checkpoint), error);
  struct rank_options rank = {.config = &group->config,
                              .limits = group->limits,
                              .device_sharers = team->placement.sharer_count,
                              .tunes_kernels = !options->repeatable,
                              .graph_dot_path = team->rank ? NULL : options->graph_dot_path,
                              .step_timeout_s = options->step_timeout_s};
  if (has_device) {
    rank.shard = shard_of(&group->config, team->rank, MAX(options->rank_count, options->shard_of));
    rank.captures_graphs = group->has_graphs = team->device->capture && !options->no_graph;
  }
  // Nobody loads until everybody has looked at the memory that they may share.
  if (!team_agree(team, has_device && rank_check_fit(team->device, &rank, error), error))
    return false;
  group->rank = rank_load(team->device, &rank, group->checkpoint, error);
  if (!team_agree(team, group->rank != NULL, error)) return false;

  team_open_collective(team, (size_t)group->limits.token_count * group->config.hidden_size);
  rank_connect(group->rank, team->collective);
  return team_agree(team, true, error);
}

// The leader sizes the cache by the poorest rank, and all allocate it.
static bool allocate_kv(struct group *group, struct capacity *capacity, struct error *error) {
  int rank_count = group->team.options.rank_count;
  struct report own = {.weight_bytes = rank_sizes(group->rank).weight_bytes,
                       .pages_that_fit = rank_pages_that_fit(group->rank)};
  snprintf(own.device, sizeof own.device, "%s", group->team.device->name);
  struct report *all = NEW(struct report, rank_count);
  control_gather(group->team.control, &own, sizeof own, all);
  bool sized = true;
  if (group->team.rank == 0) {
    group->ranks = NEW(struct served_rank, rank_count);
    for (int i = 0; i < rank_count; i++) {
      own.pages_that_fit = MIN(own.pages_that_fit, all[i].pages_that_fit);
      group->ranks[i].member = *control_member(group->team.control, i);
      group->ranks[i].weight_bytes = all[i].weight_bytes;
      memcpy(group->ranks[i].device, all[i].device, DEVICE_NAME_BYTES);
    }
    sized = sizing_capacity(&group->team.options, &group->config, group->team.placement.kind,
                            own.pages_that_fit, capacity, error);
  }
  free(all);
  if (!team_agree(&group->team, sized, error)) return false;
  control_broadcast(group->team.control, capacity, sizeof *capacity);
  return team_agree(&group->team, rank_allocate_kv(group->rank, capacity->page_count, error),
                    error);
}

static bool destroy(struct group *group) {
  if (group->rank) rank_free(group->rank);
  bool clean = team_close(&group->team);
  if (group->checkpoint) checkpoint_close(group->checkpoint);
  if (group->tokenizer) tokenizer_free(group->tokenizer);
  free(group->ranks);
  free(group->folder);
  free(group->model_name);
  free(group);
  return clean;
}

void group_follow_if_spawned(const struct group_options *options) {
  struct spawn_order order;
  if (!spawn_read_order(&order)) return;
  struct group *group = NEW(struct group, 1);
  team_init(&group->team, options, order.rank);
  team_follow(&group->team, &order);
  group->folder = string_format("%s", order.model_folder);
  struct error error = {0};
  struct capacity capacity;
  // If the start fails, the leader says why, and then stop.
  if (load_rank(group, open_model(group, &error), &error)) allocate_kv(group, &capacity, &error);
  follower_run(group->rank, group->team.control);
  destroy(group);
  exit((int)error.kind);
}

struct text_loading {
  struct group *group;
  struct error error;
};

static void *load_tokenizer(void *argument) {
  struct text_loading *loading = argument;
  struct group *group = loading->group;
  bool may_lack =
      group->team.options.random_weights && !file_exists(group->folder, "tokenizer.json");
  if (!group->team.options.needs_no_text && !may_lack)
    group->tokenizer = tokenizer_load(group->folder, &loading->error);
  return NULL;
}

// The tokenizer loads while the driver starts.
static bool open_model_and_text(struct group *group, struct error *error) {
  const struct group_options *options = &group->team.options;
  if (!options->model) return error_input(error, "--model is missing: a folder, or a hub name");
  unsigned files = HUB_CONFIG | (options->needs_no_text ? 0 : HUB_TOKENIZER) |
                   (options->random_weights ? 0 : HUB_WEIGHTS);
  group->folder = hub_resolve(options->model, files, error);
  if (!group->folder) return false;
  struct text_loading loading = {.group = group};
  pthread_t thread = thread_start(load_tokenizer, &loading);
  bool opened = open_model(group, error);
  pthread_join(thread, NULL);
  if (opened) *error = loading.error;
  return opened && (group->tokenizer || !loading.error.kind);
}

static char *name_model(const struct group *group) {
  const struct group_options *options = &group->team.options;
  if (options->served_model_name) return string_format("%s", options->served_model_name);
  if (!file_exists(options->model, "config.json")) return string_format("%s", options->model);
  // A link keeps its own name. Only "." and ".." need the file system to name them.
  char *path = string_format("%s", options->model), *last = basename(path);
  char *real = strspn(last, ".") == strlen(last) ? realpath(options->model, NULL) : NULL;
  char *name = string_format("%s", real ? basename(real) : last);
  free(real);
  free(path);
  return name;
}

static void log_start(const struct group *group, double elapsed_s) {
  const struct team *team = &group->team;
  const struct collective *collective = team->collective;
  bool sums = team->options.rank_count > 1;
  log_info("%s%s is up in %.1f s: --tp %d on %s%s%s%s, %s, KV cache for %llu tokens",
           group->model_name, team->options.random_weights ? " with RANDOM weights" : "", elapsed_s,
           team->options.rank_count, team->device->name,
           team->placement.sharer_count > 1 ? " (shared)" : "", sums ? ", sums through " : "",
           sums ? collective->name : "", group->has_graphs ? "graphs captured" : "no graphs",
           (unsigned long long)engine_load(group->service.engine).kv_tokens_total);
}

struct group *group_start(const struct group_options *options, char **argv, struct error *error) {
  double started_s = clock_now_s();
  struct group *group = NEW(struct group, 1);
  team_init(&group->team, options, 0);
  struct capacity capacity;
  if (!open_model_and_text(group, error) || !team_lead(&group->team, argv, group->folder, error) ||
      !load_rank(group, true, error) || !allocate_kv(group, &capacity, error)) {
    destroy(group);
    return NULL;
  }
  struct engine_options engine = {.limits = group->limits,
                                  .rank_count = options->rank_count,
                                  .page_count = capacity.page_count,
                                  .max_queue = options->max_queue,
                                  .replays_graphs = group->has_graphs};
  group->model_name = name_model(group);
  group->service =
      (struct service){.model_name = group->model_name,
                       .config = &group->config,
                       .tokenizer = group->tokenizer,
                       .max_context = capacity.max_context,
                       .engine = engine_start(group->rank, group->team.control, engine),
                       .ranks = group->ranks,
                       .rank_count = options->rank_count};
  log_start(group, clock_now_s() - started_s);
  return group;
}

void group_serve(struct group *group, struct rpc_server *server) {
  service_start(&group->service, server);
  group->team.server = server;
}

bool group_stop(struct group *group, bool succeeded, struct error *error) {
  struct rpc_server *server = group->team.server;
  if (server) {
    rpc_server_refuse_all(server, RPC_UNAVAILABLE, "the group is draining, and its time is up");
    fatal_set_last_words(NULL, NULL);
    rpc_server_free(server);
  }
  engine_stop(group->service.engine);
  bool clean = destroy(group);
  return succeeded && (clean || error_failure(error, "a rank has not exited cleanly"));
}
