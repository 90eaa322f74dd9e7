// lockstep bench allreduce: checks and times each way that a group's ranks can sum, by size.
#include <stdio.h>

#include "collective/proof.h"
#include "collective/timing.h"
#include "worker/cli/commands.h"
#include "worker/cli/output.h"
#include "worker/group/team.h"
#include "worker/rank/watchdog.h"

enum { KIB = 1024 };

struct bench {
  struct option_integers sizes_kib;
  bool prints_json;
  struct team team;
  void *residual;
};

#define AT(field) offsetof(struct bench, field)

static const struct option OPTIONS[] = {
    {"--kib", "N,...", OPTION_INTEGERS, AT(sizes_kib), 1, 1 << 20,
     "message sizes (default: 8,32,128,256,1024,8192)"},
    {"--json", "", OPTION_FLAG, AT(prints_json), 0, 0, "print a line of JSON for each row"},
};

static void print_row(const struct bench *bench, const char *path, int kib, double time_s) {
  const struct team *team = &bench->team;
  if (bench->prints_json)
    output_json(json_pack("{ss si sb ss si sf}", "device", team->device->name, "tp",
                          team->options.rank_count, "shared_device",
                          team->placement.group_shares_devices, "path", path, "bytes", kib * KIB,
                          "time_us", time_s * 1e6));
  else
    printf("%-28s %8d %10.1f %9.2f\n", path, kib, time_s * 1e6, kib * KIB / time_s / 1e9);
}

// Times the top path on the sizes that it takes.
static bool time_path(struct bench *bench, struct error *error) {
  struct collective *collective = bench->team.collective;
  const char *name = path_name(collective->path);
  struct watchdog *watchdog = watchdog_start(collective, bench->team.options.step_timeout_s);
  bool right = true;
  for (int i = 0; i < bench->sizes_kib.count && right; i++) {
    int kib = bench->sizes_kib.items[i];
    if ((size_t)kib * KIB > collective->max_sum_bytes) continue;
    watchdog_feed(watchdog, true);
    size_t count = (size_t)kib * KIB / dtype_bytes(collective->device->activation_dtype);
    right = proof_of_one_sum(collective, bench->residual, count, error) ||
            error_prefix(error, "sums of %d KiB through %s are wrong", kib, name);
    double time_s = right ? collective_time_sum_s(collective, bench->residual, count) : 0;
    if (right && bench->team.rank == 0) print_row(bench, name, kib, time_s);
  }
  watchdog_stop(watchdog);
  return right;
}

// Every rank runs this, from the fastest path to the slowest.
static bool time_paths(struct bench *bench, struct error *error) {
  struct team *team = &bench->team;
  int max_kib = 0;
  for (int i = 0; i < bench->sizes_kib.count; i++)
    max_kib = MAX(max_kib, bench->sizes_kib.items[i]);
  bool ready = team_open_device(team, DTYPE_BF16, error);
  if (ready) bench->residual = team->device->allocate(team->device, (size_t)max_kib * KIB);
  if (!control_agree(team->control,
                     ready && (bench->residual || error_input(error, "--kib is too large")), error))
    return false;
  size_t max_count = (size_t)max_kib * KIB / dtype_bytes(team->device->activation_dtype);
  if (!team_open_collective(team, max_count, bench->residual, error)) return false;
  if (team->rank == 0 && !bench->prints_json)
    printf("%s; --tp %d%s\npath                              KiB         us      GB/s\n",
           team->device->name, team->options.rank_count,
           team->placement.group_shares_devices ? ", the ranks sharing one device" : "");

  bool right;
  while ((right = time_path(bench, error)) && team->collective->beneath) team_close_path(team);
  team_log_rank(team);
  return right;
}

bool bench_all_reduce_command(const struct invocation *invocation, struct error *error) {
  struct bench bench = {0};
  struct group_options options;
  struct option_set sets[] = {OPTION_SET(OPTIONS, &bench),
                              group_options_init(&options, NEEDS_NO_MODEL)};

  options.lone_rank_count = 2;
  options.all_reduce = ALL_REDUCE_PEER;
  if (!options_parse(invocation, sets, COUNT_OF(sets), error)) return false;
  if (!team_find_place(&options, error)) return false;
  if (options.rank_count == 1) return error_input(error, "a sum needs --tp 2 or more");
  if (!bench.sizes_kib.count)
    bench.sizes_kib = (struct option_integers){6, {8, 32, 128, 256, 1024, 8192}};

  struct team *team = &bench.team;
  bool timed = team_form(team, &options, invocation->argv, error) && team_place(team, error) &&
               time_paths(&bench, error);
  return team_leave(team, timed, error);
}
