#include "collective/connect.h"

#include "collective/fault.h"
#include "collective/nccl_library.h"
#include "collective/paths.h"
#include "collective/proof.h"
#include "worker/base/deadline.h"
#include "worker/base/log.h"
#include "worker/base/memory.h"

static bool prove(struct collective *collective, const struct connect_options *options,
                  struct path_outcome *outcome) {
  fault_inject(collective, false);
  bool right = proof_run(collective, options->scratch, options->uses_graphs, &outcome->why_not);
  outcome->state = right ? PATH_PROVED : PATH_FAILED;
  fault_inject(collective, true);
  return right;
}

static struct collective *open_nccl(struct device *device, struct bootstrap ranks,
                                    const struct connect_options *options) {
  if (options->topology->hides_gpus && ranks.rank == 0)
    log_warning("a cgroup hides some ranks' GPUs from other ranks on their host, so NCCL may fail "
                "or be slow; in Slurm, ask for --gpus-per-node, not --gpus-per-task");
  struct deadline *deadline = deadline_start(options->timeout_s, "connecting the GPUs through NCCL",
                                             path_likely_fault(PATH_NCCL));
  struct collective *nccl = nccl_open(device, ranks, options->max_count);
  deadline_meet(deadline);
  return nccl;
}

// Returns the new top, which is `beneath` itself if the path is not to be used.
static struct collective *try_on_top(struct collective *beneath, enum path path,
                                     const struct connect_options *options,
                                     struct path_outcome *outcome) {
  const struct bootstrap *ranks = &beneath->ranks;
  struct error *why_not = &outcome->why_not;
  struct policy policy = {options->choice, ranks->rank_count, options->topology->farthest,
                          nccl_version()};
  bool is_unchecked = fault_skips_proof(path);
  bool is_allowed =
      is_unchecked || fault_skips_policy(path) || policy_allows(policy, path, why_not);
  outcome->state = PATH_PASSED_OVER;
  if (!bootstrap_agree(ranks, is_allowed, why_not)) return beneath;

  char *task = string_format("setting up sums through %s", path_name(path));
  struct deadline *deadline = deadline_start(PROOF_DEADLINE_S, task, path_likely_fault(path));
  struct collective *top = path == PATH_WINDOW
                               ? window_open(beneath, why_not)
                               : peer_open(beneath, options->topology->shares_gpus, why_not);
  deadline_meet(deadline);
  free(task);
  if (!top) {
    // NCCL is free to decline a window, but GPUs with P2P ought to reach each other's memory.
    if (path == PATH_PEER) outcome->state = PATH_FAILED;
    return beneath;
  }
  if (!is_unchecked && !prove(top, options, outcome)) return collective_close_top(top);
  if (top->trust) top->trust(top);
  return top;
}

static void warn_of_fallbacks(const struct collective *collective, enum all_reduce_choice choice,
                              const struct path_outcome outcomes[PATH_COUNT]) {
  char *in_use = collective_describe(collective);
  for (enum path path = PATH_WINDOW; path < PATH_COUNT; path++) {
    const struct path_outcome *outcome = &outcomes[path];
    if (outcome->state == PATH_FAILED)
      log_warning("sums through %s have failed, so they go through %s: %s", path_name(path), in_use,
                  outcome->why_not.message);
    else if (outcome->state == PATH_PASSED_OVER && path == PATH_PEER && choice == ALL_REDUCE_PEER)
      log_warning("--allreduce peer gives way to %s: %s", in_use, outcome->why_not.message);
  }
  free(in_use);
}

struct collective *collective_connect(struct device *device, struct bootstrap ranks,
                                      const struct connect_options *options,
                                      struct path_outcome outcomes[PATH_COUNT],
                                      struct error *error) {
  if (ranks.rank_count == 1) return collective_alone(device, options->max_count);
  bool on_gpus = device->kind == DEVICE_CUDA;
  struct collective *top =
      on_gpus ? open_nccl(device, ranks, options) : host_open(device, ranks, options->max_count);
  if (!prove(top, options, &outcomes[top->path])) {
    error_failure(error, "sums through %s have failed: %s", path_name(top->path),
                  outcomes[top->path].why_not.message);
    return collective_close_top(top);
  }
  for (enum path path = PATH_WINDOW; on_gpus && path < PATH_COUNT; path++)
    top = try_on_top(top, path, options, &outcomes[path]);
  if (ranks.rank == 0) warn_of_fallbacks(top, options->choice, outcomes);
  return top;
}

struct collective *collective_alone(struct device *device, size_t max_count) {
  return host_open(device, (struct bootstrap){.rank_count = 1}, max_count);
}
