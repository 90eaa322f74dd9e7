#include "worker/cli/group.h"

#include <stdio.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/file.h"
#include "worker/base/log.h"
#include "worker/base/thread_pool.h"
#include "worker/engine/follower.h"
#include "worker/model/hub.h"

static const double JOIN_POLL_S = 0.05, EXIT_WAIT_S = 20;

// What each rank tells the leader once it is ready for its KV cache.
struct report {
  char device[DEVICE_NAME_BYTES];
  uint64_t weight_bytes;
  int64_t pages_that_fit;
};

static void speak_last_words(void *context, const char *message) {
  struct group *group = context;
  const char *ready_path = group->ready_path;
  if (ready_path) unlink(ready_path);
  struct rpc_server *server = group->server;
  if (server) rpc_server_refuse_all(server, RPC_UNAVAILABLE, message);
  control_report_failure(group->control, message);
}

// All ranks learn whether all have succeeded, and the leader's `error` is the first failure's.
static bool agree(struct group *group, bool succeeded, struct error *error) {
  struct error own = succeeded ? (struct error){0} : *error;
  struct error *all = NEW(struct error, group->options.rank_count);
  control_gather(group->control, &own, sizeof own, all);
  for (int rank = 1; rank < group->options.rank_count && !own.kind; rank++)
    if (all[rank].kind) {
      own = all[rank];
      error_prefix(&own, "rank %d on %s", rank, control_member(group->control, rank)->host);
    }
  free(all);
  control_broadcast(group->control, &own, sizeof own);
  *error = own;
  return own.kind == ERROR_NONE;
}

// Everything that can be checked before a device is opened or a rank started.
static bool open_model(struct group *group, struct error *error) {
  const struct group_options *options = &group->options;
  if (!model_config_load(group->folder, &group->config, error) ||
      !shard_check(&group->config, MAX(options->rank_count, options->shard_of), error))
    return false;
  group->checkpoint = options->random_weights
                          ? checkpoint_random(&group->config)
                          : checkpoint_open(group->folder, &group->config, error);
  return group->checkpoint &&
         sizing_place_rank(options, group->own_rank, &group->placement, error) &&
         sizing_step_limits(options, &group->config, group->placement.kind, &group->limits, error);
}

static bool open_control(struct group *group, const char *address, const char *token,
                         struct error *error) {
  struct control_options options = {.rank = group->own_rank,
                                    .rank_count = group->options.rank_count,
                                    .leader_address = address,
                                    .token = token,
                                    .rank_timeout_s = group->options.rank_timeout_s,
                                    .join_timeout_s = group->options.join_timeout_s};
  group->control = control_open(&options, error);
  if (group->control) fatal_set_last_words(speak_last_words, group);
  return group->control != NULL;
}

static struct device *open_device(const struct group *group, struct error *error) {
  enum dtype dtype = checkpoint_dtype(group->checkpoint);
  if (group->placement.kind == DEVICE_CUDA)
    return cuda_device_open(dtype, group->placement.gpu, error);
  return cpu_device_open(dtype, MAX(thread_pool_core_count() / group->placement.sharer_count, 1));
}

static bool load_rank(struct group *group, bool has_model, struct error *error) {
  const struct group_options *options = &group->options;
  struct device *device = has_model ? open_device(group, error) : NULL;
  struct rank_options rank = {.config = &group->config,
                              .limits = group->limits,
                              .device_sharers = group->placement.sharer_count,
                              .graph_dot_path = group->own_rank ? NULL : options->graph_dot_path,
                              .step_timeout_s = options->step_timeout_s};
  if (device) {
    int rank_count = MAX(options->rank_count, options->shard_of);
    rank.shard = shard_of(&group->config, group->own_rank, rank_count);
    rank.captures_graphs = group->has_graphs = device->capture && !options->no_graph;
  }
  // Nobody loads until everybody has looked at the memory that they may share.
  if (!agree(group, device && rank_check_fit(device, &rank, error), error)) {
    if (device) device->close(device);
    return false;
  }
  group->rank = rank_load(device, &rank, group->checkpoint, error);
  if (!agree(group, group->rank != NULL, error)) return false;

  struct transport transport = {group->control, group->own_rank, options->rank_count,
                                control_gather, control_broadcast};
  bool needs_nccl = group->placement.kind == DEVICE_CUDA && options->rank_count > 1;
  rank_connect(group->rank,
               (needs_nccl ? nccl_collective_open : host_collective_open)(device, transport));
  return agree(group, true, error);
}

// The leader sizes the cache by the poorest rank, and all allocate it.
static bool allocate_kv(struct group *group, struct capacity *capacity, struct error *error) {
  int rank_count = group->options.rank_count;
  struct report own = {.weight_bytes = rank_sizes(group->rank).weight_bytes,
                       .pages_that_fit = rank_pages_that_fit(group->rank)};
  snprintf(own.device, sizeof own.device, "%s", rank_device_name(group->rank));
  struct report *all = NEW(struct report, rank_count);
  control_gather(group->control, &own, sizeof own, all);
  bool sized = true;
  if (group->own_rank == 0) {
    group->ranks = NEW(struct served_rank, rank_count);
    for (int i = 0; i < rank_count; i++) {
      own.pages_that_fit = MIN(own.pages_that_fit, all[i].pages_that_fit);
      group->ranks[i].member = *control_member(group->control, i);
      group->ranks[i].weight_bytes = all[i].weight_bytes;
      memcpy(group->ranks[i].device, all[i].device, DEVICE_NAME_BYTES);
    }
    sized = sizing_capacity(&group->options, &group->config, group->placement.kind,
                            own.pages_that_fit, capacity, error);
  }
  free(all);
  if (!agree(group, sized, error)) return false;
  control_broadcast(group->control, capacity, sizeof *capacity);
  return agree(group, rank_allocate_kv(group->rank, capacity->page_count, error), error);
}

static struct group *create(const struct group_options *options, int rank) {
  log_set_rank(rank);
  nccl_set_environment(rank, options->shares_gpu);
  struct group *group = NEW(struct group, 1);
  group->options = *options;
  group->own_rank = rank;
  return group;
}

static bool destroy(struct group *group) {
  fatal_set_last_words(NULL, NULL);
  if (group->control) control_close(group->control);
  if (group->rank) rank_free(group->rank);
  bool clean = spawn_reap(&group->spawned, clock_now_s() + (group->rank ? EXIT_WAIT_S : 0));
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
  struct group *group = create(options, order.rank);
  group->folder = string_format("%s", order.model_folder);
  struct error error = {0};
  struct capacity capacity;
  if (!open_control(group, order.leader_address, order.token, &error)) fatal("%s", error.message);
  // If the start fails, the leader says why, and then stop.
  if (load_rank(group, open_model(group, &error), &error)) allocate_kv(group, &capacity, &error);
  follower_run(group->rank, group->control);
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
  bool may_lack = group->options.random_weights && !file_exists(group->folder, "tokenizer.json");
  if (!group->options.needs_no_text && !may_lack)
    group->tokenizer = tokenizer_load(group->folder, &loading->error);
  return NULL;
}

// The tokenizer loads while the driver starts.
static bool open_model_and_text(struct group *group, struct error *error) {
  const struct group_options *options = &group->options;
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

static bool start_followers(struct group *group, char **argv, struct error *error) {
  spawn_make_token(group->token);
  if (!open_control(group, "127.0.0.1:0", group->token, error)) return false;
  if (group->options.rank_count == 1) return true;
  struct spawn_order order = {.leader_address = control_address(group->control),
                              .token = group->token,
                              .model_folder = group->folder};
  spawn_followers(&group->spawned, argv, group->options.rank_count, order);
  double deadline_s = clock_now_s() + group->options.join_timeout_s;
  for (int missing;
       (missing = control_await_followers(group->control, clock_now_s() + JOIN_POLL_S));) {
    if (!spawn_check(&group->spawned, error)) return false;
    if (clock_now_s() > deadline_s)
      return error_failure(error, "rank %d has not joined within %g s; see --join-timeout", missing,
                           group->options.join_timeout_s);
  }
  return true;
}

static char *name_model(const struct group *group) {
  const struct group_options *options = &group->options;
  if (options->served_model_name) return string_format("%s", options->served_model_name);
  if (!file_exists(options->model, "config.json")) return string_format("%s", options->model);
  char *path = realpath(options->model, NULL);
  char *name = string_format("%s", path ? strrchr(path, '/') + 1 : options->model);
  free(path);
  return name;
}

struct group *group_start(const struct group_options *options, char **argv, struct error *error) {
  double started_s = clock_now_s();
  struct group *group = create(options, 0);
  struct capacity capacity;
  if (!open_model_and_text(group, error) || !start_followers(group, argv, error) ||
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
  group->service = (struct service){.model_name = group->model_name,
                                    .config = &group->config,
                                    .tokenizer = group->tokenizer,
                                    .max_context = capacity.max_context,
                                    .engine = engine_start(group->rank, group->control, engine),
                                    .ranks = group->ranks,
                                    .rank_count = options->rank_count};
  log_info("%s%s is up in %.1f s: --tp %d on %s%s, %s, KV cache for %lld tokens", group->model_name,
           options->random_weights ? " with RANDOM weights" : "", clock_now_s() - started_s,
           options->rank_count, group->ranks[0].device,
           group->placement.sharer_count > 1 ? ", shared" : "",
           group->has_graphs ? "graphs captured" : "no graphs",
           (long long)capacity.page_count * PAGE_TOKENS);
  return group;
}

void group_serve(struct group *group, struct rpc_server *server) {
  service_start(&group->service, server);
  group->server = server;
}

bool group_stop(struct group *group, bool succeeded, struct error *error) {
  struct rpc_server *server = group->server;
  if (server) {
    rpc_server_refuse_all(server, RPC_UNAVAILABLE, "the group is draining, and its time is up");
    fatal_set_last_words(NULL, NULL);
    rpc_server_free(server);
  }
  engine_stop(group->service.engine);
  bool clean = destroy(group);
  return succeeded && (clean || error_failure(error, "a rank has not exited cleanly"));
}
