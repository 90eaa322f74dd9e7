#include "worker/cli/check_report.h"

#include <math.h>
#include <stdio.h>

#include "collective/nccl_library.h"
#include "worker/base/version.h"
#include "worker/cli/output.h"

static const char *const STATES[] = {
    [PATH_PASSED_OVER] = "not tried", [PATH_FAILED] = "failed", [PATH_PROVED] = "right"};

static const char *link_between(const struct topology *topology, int from, int to) {
  return from == to ? "-" : link_name(topology->links[from * topology->rank_count + to]);
}

static bool is_reported(const struct check_report *report, enum path path) {
  return report->team->paths[path].state != PATH_NOT_FOR_DEVICE;
}

static void print_topology(const struct check_report *report) {
  const struct topology *topology = &report->team->topology;
  for (int rank = 0; rank < report->rank_count; rank++) {
    const struct checked_rank *each = &report->ranks[rank];
    printf("rank %d: %s on %s%s%s\n", rank, each->device, each->host,
           *each->transports ? "; NCCL's transport: " : "", each->transports);
  }
  if (!topology->links || report->rank_count == 1) return;
  printf("\nlinks");
  for (int to = 0; to < report->rank_count; to++) printf(" %9d", to);
  for (int from = 0; from < report->rank_count; from++) {
    printf("\n%5d", from);
    for (int to = 0; to < report->rank_count; to++)
      printf(" %9s", link_between(topology, from, to));
  }
  putchar('\n');
}

static void print_path(const struct check_report *report, enum path path) {
  const struct path_outcome *outcome = &report->team->paths[path];
  const struct path_figures *figures = &report->paths[path];
  printf("%s: %s%s%s\n", report->rank_count > 1 ? path_name(path) : "one rank",
         STATES[outcome->state], outcome->state == PATH_PROVED ? "" : ": ",
         outcome->state == PATH_PROVED ? "" : outcome->why_not.message);
  if (!figures->step_s) return;
  printf("  logprobs within %.2g; a step takes %.0f us", figures->logprob_error,
         figures->step_s * 1e6);
  for (int i = 0; i < CHECK_SUM_SIZES && figures->sum_s[i]; i++)
    printf(", %s%zu KiB %.1f us", i ? "" : "a sum of ", CHECK_SUM_BYTES[i] >> 10,
           figures->sum_s[i] * 1e6);
  putchar('\n');
}

void check_report_print(const struct check_report *report, const char *failure) {
  printf("Lockstep " LOCKSTEP_VERSION ", %s%s, --tp %d\n", nccl_version() ? "NCCL " : "no CUDA",
         nccl_version() ? nccl_version_text(nccl_version()).text : "", report->rank_count);
  if (report->ranks) print_topology(report);
  putchar('\n');
  for (int path = PATH_COUNT - 1; path >= 0; path--)
    if (is_reported(report, path)) print_path(report, path);
  if (report->team->placement.group_shares_devices)
    puts("\nRanks share a device, so the times are not those of separate GPUs.");
  if (report->paths_in_use) printf("\nA group's sums go through %s.\n", report->paths_in_use);
  const char *why_no_gpu = report->team->why_no_gpu.message;
  if (failure)
    printf("FAILED: %s\n", failure);
  else if (*why_no_gpu)
    printf("PASSED on the CPU, but NO GPU was checked: %s\n", why_no_gpu);
  else
    puts("PASSED: a small model gets the results of one rank on the CPU");
  fflush(stdout);
}

static json_t *text_or_null(const char *text) {
  return text && *text ? output_string(text, strlen(text)) : json_null();
}

static json_t *rank_json(const struct check_report *report, int rank) {
  const struct topology *topology = &report->team->topology;
  const struct checked_rank *each = &report->ranks[rank];
  json_t *links = json_array();
  for (int to = 0; topology->links && to < report->rank_count; to++)
    json_array_append_new(links, json_string(link_between(topology, rank, to)));
  return json_pack("{si so so so so}", "rank", rank, "host", text_or_null(each->host), "device",
                   text_or_null(each->device), "nccl_transport", text_or_null(each->transports),
                   "links", links);
}

static json_t *path_json(const struct check_report *report, enum path path) {
  const struct path_outcome *outcome = &report->team->paths[path];
  const struct path_figures *figures = &report->paths[path];
  json_t *sums = json_array();
  for (int i = 0; i < CHECK_SUM_SIZES && figures->sum_s[i]; i++)
    json_array_append_new(sums, json_pack("{si sf}", "bytes", (int)CHECK_SUM_BYTES[i], "time_us",
                                          figures->sum_s[i] * 1e6));
  bool has_error = figures->has_run && isfinite(figures->logprob_error);
  return json_pack(
      "{ss ss so so so so}", "path", report->rank_count > 1 ? path_name(path) : "one rank",
      "result", STATES[outcome->state], "reason",
      text_or_null(outcome->state == PATH_PROVED ? NULL : outcome->why_not.message),
      "logprob_error", has_error ? json_real(figures->logprob_error) : json_null(), "step_us",
      figures->step_s ? json_real(figures->step_s * 1e6) : json_null(), "sums", sums);
}

void check_report_print_json(const struct check_report *report, const char *failure) {
  json_t *ranks = json_array(), *paths = json_array();
  for (int rank = 0; report->ranks && rank < report->rank_count; rank++)
    json_array_append_new(ranks, rank_json(report, rank));
  for (int path = PATH_COUNT - 1; path >= 0; path--)
    if (is_reported(report, path)) json_array_append_new(paths, path_json(report, path));
  output_json(json_pack(
      "{sb so so ss so si sb so so so}", "passed", !failure, "failure", text_or_null(failure),
      "why_no_gpu", text_or_null(report->team->why_no_gpu.message), "version", LOCKSTEP_VERSION,
      "nccl_version", text_or_null(nccl_version() ? nccl_version_text(nccl_version()).text : NULL),
      "tp", report->rank_count, "shared_device", report->team->placement.group_shares_devices,
      "sums_through", text_or_null(report->paths_in_use), "ranks", ranks, "paths", paths));
}
