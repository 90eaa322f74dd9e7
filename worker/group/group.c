#include "worker/group/group.h"

#include <libgen.h>
#include <stdio.h>

#include "worker/api/grpc/inference.h"
#include "worker/api/monitor/monitor.h"
#include "worker/api/vllm/vllm.h"
#include "worker/base/clock.h"
#include "worker/base/file.h"
#include "worker/base/log.h"
#include "worker/base/utf8.h"
#include "worker/engine/follower.h"
#include "worker/group/model.h"
#include "worker/group/reload.h"
#include "worker/group/reload_files.h"
#include "worker/group/sizing.h"
#include "worker/group/text.h"
#include "worker/model/layout.h"

// What each rank tells the leader once it is ready for its KV cache.
struct report {
  char device[DEVICE_NAME_BYTES];
  uint64_t weight_bytes;
  int64_t pages_that_fit;
};

static bool find_reload_root(struct group *group, struct error *error) {
  const char *option = group->team.options.reload_root;
  if (option) group->reload_root = reload_root_resolve(option, error);
  return group_agree(group, !option || group->reload_root, error);
}

static bool load_rank(struct group *group, struct error *error) {
  struct team *team = &group->team;
  const struct group_options *options = &team->options;
  bool has_device = sizing_step_limits(options, &group->config, &group->drafter, team->device_kind,
                                       &group->limits, error) &&
                    team_open_device(team, checkpoint_dtype(group->checkpoint), error);
  group->has_graphs = has_device && team->device->capture && !options->no_graph;
  struct rank_options rank = {
      .config = &group->config,
      .draft_config = group->drafter.config,
      .draft_checkpoint = group->drafter.checkpoint,
      .shard = shard_of(&group->config, team->rank, MAX(options->rank_count, options->shard_of)),
      .limits = group->limits,
      .device_sharers = team->placement.sharer_count,
      .allowed_bytes =
          has_device ? sizing_allowed_bytes(options, team->device_kind, team->device->card_bytes)
                     : 0,
      .captures_graphs = group->has_graphs,
      .tunes_kernels = !options->repeatable,
      .graph_dot_path = team->rank ? NULL : options->graph_dot_path,
      .step_timeout_s = options->step_timeout_s};
  // Nobody loads until everybody has looked at the memory that they may share.
  if (!group_agree(group, has_device && rank_check_fit(team->device, &rank, error), error))
    return false;
  double started_s = clock_now_s();
  group->rank = rank_load(team->device, &rank, group->checkpoint, error);
  if (!group_agree(group, group->rank != NULL, error)) return false;
  group->load_s = clock_now_s() - started_s;

  size_t max_count = rank_scratch_count(group->rank);
  if (!team_open_collective(team, max_count, rank_scratch(group->rank), error)) return false;
  rank_connect(group->rank, team->collective);
  return group_agree(group, true, error);
}

// The leader sizes the cache by the rank with the least memory, and all allocate it.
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
      const struct member *member = control_member(group->team.control, i);
      group->ranks[i] = (struct served_rank){.host = string_format("%s", member->host),
                                             .device = string_format("%s", all[i].device),
                                             .pid = member->pid,
                                             .weight_bytes = all[i].weight_bytes};
    }
    sized = sizing_capacity(&group->team.options, &group->config, group->team.device_kind,
                            own.pages_that_fit, capacity, error);
  }
  free(all);
  if (!group_agree(group, sized, error)) return false;
  control_broadcast(group->team.control, capacity, sizeof *capacity);
  return group_agree(group, rank_allocate_kv(group->rank, capacity->page_count, error), error);
}

static bool destroy(struct group *group, bool succeeded, struct error *error) {
  if (group->rank) rank_free(group->rank);
  if (group->checkpoint) checkpoint_close(group->checkpoint);
  drafter_free(&group->drafter);
  if (group->tokenizer) tokenizer_free(group->tokenizer);
  chat_template_free(group->chat_template);
  for (int i = 0; group->ranks && i < group->team.options.rank_count; i++) {
    free(group->ranks[i].host);
    free(group->ranks[i].device);
  }
  free(group->ranks);
  sources_free(&group->sources);
  free(group->reloaded_base);
  free(group->model_name);
  free(group->reload_root);
  succeeded = team_leave(&group->team, succeeded, error);
  free(group);
  return succeeded;
}

static void follow_and_exit(struct group *group, bool has_started, struct error *error) {
  struct monitor *monitor = group->team.options.monitor;
  monitor_report(monitor, has_started, NULL);
  if (has_started) follower_run(group->rank, group->team.control, reload_follow, group);
  monitor_close(monitor);
  if (destroy(group, has_started, error)) exit(0);
  log_error("%s", error->message);
  exit((int)error->kind);
}

static char *name_model(const struct group *group) {
  const struct group_options *options = &group->team.options;
  if (options->served_model_name) return string_format("%s", options->served_model_name);
  bool is_folder =
      file_exists(options->model, CONFIG_FILE) || file_exists(options->model, ADAPTER_CONFIG_FILE);
  if (!is_folder) return string_format("%s", options->model);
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
  char *paths = collective_describe(team->collective);
  bool sums = team->options.rank_count > 1;
  log_info("the weights loaded in %.2f s", group->load_s);
  if (group->limits.drafts.per_round)
    log_info("drafting up to %d tokens a step with %s", group->limits.drafts.per_round,
             team->options.drafter);
  log_info("%s%s is up in %.1f s: --tp %d on %s%s%s%s, %s, KV cache for %llu tokens",
           group->model_name, team->options.random_weights ? " with RANDOM weights" : "", elapsed_s,
           team->options.rank_count, team->device->name,
           team->placement.group_shares_devices ? ", which ranks share" : "",
           sums ? ", sums through " : "", sums ? paths : "",
           group->has_graphs ? "graphs captured" : "no graphs",
           (unsigned long long)engine_load(group->service.engine).kv_tokens_total);
  free(paths);
}

// A mistyped --tp should cost neither hundreds of processes nor a download. But processes that a
// launcher has started join first, so that each hears of the others' faults.
static bool check_if_alone(const struct group_options *options, struct error *error) {
  if (options->is_spawned || options->launch.process_count > 1) return true;
  struct model_config config;
  struct drafter drafter = {0};
  bool is_read = group_read_config(options, &config, &drafter, error);
  drafter_free(&drafter);
  return is_read;
}

struct group *group_start(const struct group_options *options, char **argv, struct error *error) {
  double started_s = clock_now_s();
  if (!check_if_alone(options, error)) return NULL;
  struct group *group = NEW(struct group, 1);
  struct capacity capacity;
  bool has_started = team_form(&group->team, options, argv, error) &&
                     find_reload_root(group, error) && group_open_model(group, error) &&
                     group_place_and_load_text(group, error) && load_rank(group, error) &&
                     allocate_kv(group, &capacity, error);
  if (has_started && options->rank_count > 1) team_log_rank(&group->team);
  if (group->team.rank != 0) follow_and_exit(group, has_started, error);
  if (!has_started) {
    destroy(group, false, error);
    return NULL;
  }
  char *checkpoint = options->random_weights ? NULL : realpath(sources_top(&group->sources), NULL);
  struct engine_options engine = {.limits = group->limits,
                                  .rank_count = options->rank_count,
                                  .page_count = capacity.page_count,
                                  .vocab_size = group->config.vocab_size,
                                  .max_queue = options->max_queue,
                                  .no_prefix_reuse = options->no_prefix_reuse,
                                  .replays_graphs = group->has_graphs,
                                  .checkpoint = checkpoint};
  group->model_name = utf8_repair(name_model(group));
  group->service = (struct service){
      .model_name = group->model_name,
      .folder = group->sources.tokenizer,
      .config = &group->config,
      .tokenizer = group->tokenizer,
      .chat_template = group->chat_template,
      .reply_syntax = group->reply_syntax,
      .max_context = capacity.max_context,
      .max_requests = (size_t)group->limits.slot_count + (size_t)options->max_queue,
      .submit = engine_submit,
      .engine = engine_start(group->rank, group->team.control, engine),
      .ranks = group->ranks,
      .rank_count = options->rank_count};
  free(checkpoint);
  service_start(&group->service);
  log_start(group, clock_now_s() - started_s);
  return group;
}

void group_serve(struct group *group, struct rpc_server *server) {
  vllm_add(&group->service, group->sources.base, group->reload_root != NULL, server);
  reload_add(&group->service, (struct reloader){group->reload_root ? reload_lead : NULL, group},
             server);
  inference_start(&group->service, server);
  rpc_server_make_room(server, (int)group->service.max_requests);
  group->team.roster = group->service.roster;
  group->team.server = server;
}

void group_cut_off(struct group *group) {
  const char *why = "the group is draining, and its time is up";
  roster_cut_off(group->service.roster, why);
  rpc_server_refuse_all(group->team.server, RPC_UNAVAILABLE, why);
}

bool group_stop(struct group *group, bool succeeded, struct error *error) {
  struct rpc_server *server = group->team.server;
  if (server) {
    group_cut_off(group);
    fatal_set_last_words(NULL, NULL);
    rpc_server_free(server);
  }
  service_stop(&group->service);
  engine_stop(group->service.engine);
  return destroy(group, succeeded, error);
}
