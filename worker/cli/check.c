// lockstep check: runs a small model over each path that a group would use here, and compares it
// with one rank on the CPU.
#include <stdatomic.h>
#include <stdio.h>

#include "collective/nccl_library.h"
#include "collective/proof.h"
#include "collective/timing.h"
#include "worker/base/deadline.h"
#include "worker/base/memory.h"
#include "worker/base/thread_pool.h"
#include "worker/cli/check_report.h"
#include "worker/cli/commands.h"
#include "worker/rank/trial.h"

// Of a logprob. Rounding to bf16 gives about 0.05, and wrong partial sums on one rank of eight 2.
static const double GPU_TOLERANCE = 0.25, CPU_TOLERANCE = 1e-3;
static const double ONE_HOST_CONNECT_TIMEOUT_S = 45;

// A fatal error has to find this, to print what is known by then.
static struct check {
  bool prints_json;
  struct team team;
  struct model_config config;
  struct rank *rank;
  bool has_graphs;
  struct trial expected;
  struct check_report report;
  atomic_flag is_reported;
} check = {.report.team = &check.team, .is_reported = ATOMIC_FLAG_INIT};

static const struct option OPTIONS[] = {
    {"--json", "", OPTION_FLAG, offsetof(struct check, prints_json), 0, 0, "print one JSON object"},
};

static void print_report(const char *failure) {
  if (check.team.rank != 0 || atomic_flag_test_and_set(&check.is_reported)) return;
  (check.prints_json ? check_report_print_json : check_report_print)(&check.report, failure);
}

static struct rank_options options_of_rank(int rank, int rank_count) {
  return (struct rank_options){.config = &check.config,
                               .shard = shard_of(&check.config, rank, rank_count),
                               .limits = trial_limits(),
                               .step_timeout_s = check.team.options.step_timeout_s};
}

static size_t values_of_a_step(void) {
  return (size_t)trial_limits().token_count * check.config.hidden_size;
}

static bool run_on_one_cpu_rank(struct trial *trial, struct error *error) {
  struct device *cpu = cpu_device_open(check.config.dtype, thread_pool_core_count());
  struct rank_options options = options_of_rank(0, 1);
  options.step_timeout_s = OPTION_MAX_TIMEOUT_S; // It waits for nobody.
  struct rank *rank = trial_load(cpu, &options, error);
  if (rank) {
    struct collective *alone = collective_alone(cpu, values_of_a_step());
    rank_connect(rank, alone);
    *trial = trial_run(rank, false);
    rank_free(rank);
    collective_close_top(alone);
  }
  cpu->close(cpu);
  return rank != NULL;
}

static void describe_ranks(void) {
  struct team *team = &check.team;
  struct checked_rank own = {0}, *all = NEW(struct checked_rank, team->options.rank_count);
  snprintf(own.host, sizeof own.host, "%s", control_member(team->control, team->rank)->host);
  snprintf(own.device, sizeof own.device, "%s", team->device->name);
  if (team->collective && team->collective->path != PATH_HOST)
    nccl_describe_transports(own.transports, sizeof own.transports);
  control_gather(team->control, &own, sizeof own, all);
  struct checked_rank *earlier = check.report.ranks;
  check.report.ranks = all;
  free(earlier);
}

static bool load(struct error *error) {
  struct team *team = &check.team;
  check.config = trial_config(team->device_kind, team->options.rank_count);
  if (!control_agree(team->control, team_open_device(team, check.config.dtype, error), error))
    return false;
  describe_ranks();
  struct rank_options options = options_of_rank(team->rank, team->options.rank_count);
  options.captures_graphs = check.has_graphs = team->device->capture && !team->options.no_graph;
  check.rank = trial_load(team->device, &options, error);
  bool loaded = check.rank && (team->rank != 0 || run_on_one_cpu_rank(&check.expected, error));
  if (!control_agree(team->control, loaded, error)) return false;
  control_broadcast(team->control, &check.expected, sizeof check.expected);
  return true;
}

// Whether every rank has the expected scores, and the same bits.
static bool judge(const struct trial *trial, struct path_figures *figures, struct error *why_not) {
  struct bootstrap ranks = team_bootstrap(&check.team);
  double tolerance = check.team.device_kind == DEVICE_CUDA ? GPU_TOLERANCE : CPU_TOLERANCE;
  double distance = figures->logprob_error = trial_distance(trial, &check.expected);
  figures->has_run = true;
  uint64_t leaders = trial->checksum;
  control_broadcast(check.team.control, &leaders, sizeof leaders);
  bool right = (trial->checksum == leaders ||
                error_failure(why_not, "rank %d has diverged from rank 0", ranks.rank)) &&
               (distance <= tolerance ||
                error_failure(why_not, "the model's logprobs are off by up to %.2g", distance));
  return bootstrap_agree(&ranks, right, why_not);
}

static void time_sums(struct collective *top, struct path_figures *figures) {
  size_t value_bytes = dtype_bytes(top->device->activation_dtype);
  size_t most_bytes = MIN(top->max_sum_bytes, top->max_count * value_bytes);
  char *task = string_format("timing sums through %s", path_name(top->path));
  struct deadline *deadline =
      deadline_start(check.team.options.step_timeout_s, task, "see --step-timeout");
  for (int i = 0; i < CHECK_SUM_SIZES && CHECK_SUM_BYTES[i] <= most_bytes; i++)
    figures->sum_s[i] =
        collective_time_sum_s(top, rank_scratch(check.rank), CHECK_SUM_BYTES[i] / value_bytes);
  deadline_meet(deadline);
  free(task);
}

static void try_top_path(void) {
  struct collective *top = check.team.collective;
  struct path_outcome *outcome = &check.team.paths[top->path];
  struct path_figures *figures = &check.report.paths[top->path];
  rank_connect(check.rank, top);
  struct trial trial = trial_run(check.rank, check.has_graphs);
  bool right = judge(&trial, figures, &outcome->why_not);
  outcome->state = right ? PATH_PROVED : PATH_FAILED;
  if (right) figures->step_s = trial_time_step_s(check.rank, check.has_graphs);
  rank_disconnect(check.rank);
  if (right && top->ranks.rank_count > 1) time_sums(top, figures);
}

static bool try_paths(struct error *error) {
  struct team *team = &check.team;
  if (!team_open_collective(team, values_of_a_step(), rank_scratch(check.rank), error))
    return false;
  describe_ranks();
  bool has_sums = team->options.rank_count > 1;
  if (has_sums) check.report.paths_in_use = collective_describe(team->collective);
  for (try_top_path(); team->collective->beneath; try_top_path()) team_close_path(team);
  // A path leaves some messages to those beneath it, so the lowest that has failed is to blame.
  for (enum path path = 0; path < PATH_COUNT; path++) {
    if (team->paths[path].state != PATH_FAILED) continue;
    *error = team->paths[path].why_not;
    return has_sums ? error_prefix(error, "sums through %s have failed", path_name(path)) : false;
  }
  return true;
}

bool check_command(const struct invocation *invocation, struct error *error) {
  struct group_options options;
  struct option_set sets[] = {OPTION_SET(OPTIONS, &check),
                              group_options_init(&options, ALL_GROUP_OPTIONS)};
  options.step_timeout_s = PROOF_DEADLINE_S;
  options.on_fatal = print_report;
  if (!options_parse(invocation, sets, COUNT_OF(sets), error) || !team_find_place(&options, error))
    return false;
  // So that the check ends within a minute. Several hosts have --join-timeout, which may be raised.
  if (options.launch.is_on_loopback) options.connect_timeout_s = ONE_HOST_CONNECT_TIMEOUT_S;
  check.report.rank_count = options.rank_count;
  bool passed = team_form(&check.team, &options, invocation->argv, error) &&
                team_place(&check.team, error) && load(error) && try_paths(error);
  print_report(passed ? NULL : error->message);
  if (!passed) error->kind = ERROR_FAILURE;
  if (check.rank) rank_free(check.rank);
  return team_leave(&check.team, passed, error);
}
