#include "collective/proof.h"

#include "collective/probe.h"
#include "worker/base/clock.h"
#include "worker/base/deadline.h"
#include "worker/base/memory.h"

// Sizes go down by this factor, to one piece of 16 bytes.
enum { SIZE_FACTOR = 8, LEAST_COUNT = 8 };
// A decode step's messages are no larger, and these are repeated. A prompt's are tried once.
#define MAX_REPEATED_BYTES (4 * MIB)
// Rounds stop early where they are slow, as between ranks that take turns on one GPU.
enum { MAX_ROUNDS = 32 };
static const double ENOUGH_S = 0.2;

struct proof {
  struct collective *collective;
  struct probe probe;
  size_t max_bytes; // Of the messages in a pass.
  struct device_graph *graph;
};

static void queue_check(struct proof *proof, bool gathers, size_t count) {
  struct device *device = proof->collective->device;
  bool on_gpu = device->kind == DEVICE_CUDA;
  struct probe probe = proof->probe;
  probe.gathers = gathers;
  probe.count = count;
  (on_gpu ? probe_prepare_on_gpu : probe_prepare_on_cpu)(device, probe);
  if (gathers)
    collective_all_gather(proof->collective, probe.residual, count * sizeof(uint32_t));
  else
    collective_reduce_into(proof->collective, probe.residual, count);
  (on_gpu ? probe_check_on_gpu : probe_check_on_cpu)(device, probe);
}

// Sums of every size, with a large and a small gather among them.
static void queue_pass(void *context) {
  struct proof *proof = context;
  const struct collective *collective = proof->collective;
  size_t value_bytes = dtype_bytes(collective->device->activation_dtype);
  size_t room_bytes = MIN(proof->max_bytes, collective->max_count * value_bytes);
  size_t part_words =
      MIN(room_bytes / collective->ranks.rank_count, collective->max_part_bytes) / sizeof(uint32_t);
  if (part_words) queue_check(proof, true, part_words);
  for (size_t count = MIN(room_bytes, collective->max_sum_bytes) / value_bytes; count;
       count = count / SIZE_FACTOR / LEAST_COUNT * LEAST_COUNT)
    queue_check(proof, false, count);
  if (part_words) queue_check(proof, true, MIN(part_words, sizeof(struct candidate) / 4));
}

static void queue_round(void *context) {
  struct proof *proof = context;
  struct device *device = proof->collective->device;
  queue_pass(proof);
  if (proof->graph) device->replay(device, proof->graph);
}

// Runs what `queue` queues to its end, and has the ranks agree on whether all was right so far.
static bool judge(struct proof *proof, void (*queue)(void *context), struct error *why_not) {
  struct collective *collective = proof->collective;
  struct device *device = collective->device;
  const char *cause = path_likely_fault(collective->path);
  char *task = string_format("a trial of sums through %s", path_name(collective->path));
  struct deadline *deadline = deadline_start(PROOF_DEADLINE_S, task, cause);
  queue(proof);
  struct probe_counts counts;
  device->copy(device, &counts, proof->probe.counts, sizeof counts);
  device_synchronize(device);

  int rank = collective->ranks.rank;
  const char *failure = collective_failure(collective);
  bool right = bootstrap_agree(
                   &collective->ranks,
                   !failure || error_failure(why_not, "on rank %d, %s; %s", rank, failure, cause),
                   why_not) &&
               bootstrap_agree(&collective->ranks,
                               !counts.wrong_checks ||
                                   error_failure(why_not, "rank %d got %u wrong results of %u; %s",
                                                 rank, counts.wrong_checks, counts.checks, cause),
                               why_not);
  deadline_meet(deadline);
  free(task);
  return right;
}

static struct proof proof_of(struct collective *collective, void *residual) {
  struct device *device = collective->device;
  struct probe_counts *counts = device->allocate(device, sizeof *counts);
  if (!counts) fatal("%s has no memory left", device->name);
  device->copy(device, counts, &(struct probe_counts){0}, sizeof *counts);
  return (struct proof){.collective = collective,
                        .probe = {.counts = counts,
                                  .partial_sums = collective->partial_sums,
                                  .residual = residual,
                                  .rank = collective->ranks.rank,
                                  .rank_count = collective->ranks.rank_count},
                        .max_bytes = SIZE_MAX};
}

bool proof_run(struct collective *collective, void *residual, bool uses_graphs,
               struct error *why_not) {
  struct device *device = collective->device;
  struct proof proof = proof_of(collective, residual);
  bool right = judge(&proof, queue_pass, why_not);
  // The CPU's operations end before the next one starts, so one pass shows all that there is.
  if (!right || device->kind == DEVICE_CPU) return right;

  proof.max_bytes = MAX_REPEATED_BYTES;
  if (uses_graphs) proof.graph = device->capture(device, queue_pass, &proof, NULL);
  double end_s = clock_now_s() + ENOUGH_S;
  for (int round = 0; round < MAX_ROUNDS && right; round++) {
    right = judge(&proof, queue_round, why_not);
    if (!bootstrap_all(&collective->ranks, clock_now_s() < end_s)) break;
  }
  device->drop_graphs(device);
  return right;
}

static void queue_one_sum(void *context) {
  struct proof *proof = context;
  queue_check(proof, false, proof->probe.count);
}

bool proof_of_one_sum(struct collective *collective, void *residual, size_t count,
                      struct error *why_not) {
  struct proof proof = proof_of(collective, residual);
  proof.probe.count = count;
  return judge(&proof, queue_one_sum, why_not);
}
