// lockstep bench allreduce: checks and times each way that a group's ranks can sum, by size.
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/cli/output.h"
#include "worker/cli/team.h"
#include "worker/rank/watchdog.h"

enum { KIB = 1024, SUMS_PER_ROUND = 16, ROUNDS = 8 };

struct bench {
  struct option_integers sizes_kib;
  bool prints_json;
  struct team team;
  void *residual;
  size_t count;
};

#define AT(field) offsetof(struct bench, field)

static const struct option OPTIONS[] = {
    {"--kib", "N,...", OPTION_INTEGERS, AT(sizes_kib), 1, 1 << 20,
     "message sizes (default: 8,32,128,256,1024,8192)"},
    {"--json", "", OPTION_FLAG, AT(prints_json), 0, 0, "print a line of JSON for each row"},
};

static void queue_round(void *context) {
  struct bench *bench = context;
  struct collective *collective = bench->team.collective;
  for (int i = 0; i < SUMS_PER_ROUND; i++)
    collective->reduce_into(collective, bench->residual, bench->count);
}

// A sum with its residual add, replayed from a graph where the device has them.
static double time_sum_s(struct bench *bench) {
  struct device *device = bench->team.device;
  struct device_graph *graph =
      device->capture ? device->capture(device, queue_round, bench, NULL) : NULL;
  double started_s = 0;
  for (int round = 0; round <= ROUNDS; round++) {
    if (graph)
      device->replay(device, graph);
    else
      queue_round(bench);
    if (round > 0) continue;
    device_synchronize(device);
    started_s = clock_now_s();
  }
  device_synchronize(device);
  double elapsed_s = clock_now_s() - started_s;
  if (graph) device->drop_graphs(device);
  return elapsed_s / (ROUNDS * SUMS_PER_ROUND);
}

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

// Times the collective's present path on the sizes up to `max_kib`.
static bool time_path(struct bench *bench, struct watchdog *watchdog, int max_kib,
                      struct error *error) {
  struct collective *collective = bench->team.collective;
  for (int i = 0; i < bench->sizes_kib.count; i++) {
    int kib = bench->sizes_kib.items[i];
    if (kib > max_kib) continue;
    watchdog_feed(watchdog, true);
    bench->count = (size_t)kib * KIB / dtype_bytes(collective->device->activation_dtype);
    if (!collective_check(collective, bench->residual, bench->count))
      return error_failure(error, "sums of %d KiB through %s are wrong", kib, collective->name);
    double time_s = time_sum_s(bench);
    if (bench->team.rank == 0) print_row(bench, collective->name, kib, time_s);
  }
  return true;
}

// Every rank runs this. Falling back leads from the fastest path through all the others.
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
  team_open_collective(team, (size_t)max_kib * KIB / dtype_bytes(team->device->activation_dtype));
  if (team->rank == 0 && !bench->prints_json)
    printf("%s; --tp %d%s\npath                              KiB         us      GB/s\n",
           team->device->name, team->options.rank_count,
           team->placement.group_shares_devices ? ", the ranks sharing one device" : "");

  struct collective *collective = team->collective;
  struct watchdog *watchdog = watchdog_start(collective, team->options.step_timeout_s);
  bool right, is_peer = strcmp(collective->name, PEER_NAME) == 0;
  do {
    right = time_path(bench, watchdog, is_peer ? PEER_MAX_BYTES / KIB : max_kib, error);
    is_peer = false;
  } while (right && collective->fall_back && collective->fall_back(collective));
  watchdog_stop(watchdog);
  team_log_rank(team);
  return right;
}

bool bench_all_reduce_command(const struct invocation *invocation, struct error *error) {
  struct bench bench = {0};
  struct group_options options;
  struct option_set sets[] = {OPTION_SET(OPTIONS, &bench), group_options_init_for_team(&options)};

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
