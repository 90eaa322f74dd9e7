// The peer kernels between processes that run at the same time on one GPU, under MPS: behind late
// producers, with changing sizes and partial sums, the flag's own value among them.
// LOCKSTEP_TEST_SUMS sets how many sums the groups of 2, 4 and 8 ranks make between them.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "collective/connect.h"
#include "collective/paths.h"
#include "collective/probe.h"
#include "kernels/cuda/cuda.h"
#include "tests/collective/forked.h"
#include "worker/base/clock.h"
#include "worker/base/environment.h"

enum { SKIPPED = 77, SPARE_S = 15, LEAST_SUMS_PER_S = 8000 };
// Each graph ends with a gather. That makes its exchanges odd, so that it meets both turns.
enum { GRAPH_COUNT = 16, SUMS_PER_GRAPH = 32, MAX_COUNT = 1 << 19 };

static long replay_count;

struct graph_work {
  struct collective *collective;
  struct probe probe;
  uint64_t luck;
};

// Mostly a token's size or less, and now and then anything up to `most`, or just that.
static size_t draw_size(struct graph_work *work, size_t most, size_t unit) {
  work->luck = hash_step(work->luck, 0);
  uint32_t kind = (uint32_t)work->luck % 128;
  if (kind == 0) return most;
  return ((work->luck >> 32) % ((kind < 4 ? most : 8192) / unit) + 1) * unit;
}

static void queue_graph(void *context) {
  struct graph_work *work = context;
  struct collective *peer = work->collective;
  struct probe probe = work->probe;
  for (int i = 0; i <= SUMS_PER_GRAPH; i++) {
    probe.gathers = i == SUMS_PER_GRAPH;
    probe.count = probe.gathers ? draw_size(work, peer->max_part_bytes / sizeof(uint32_t), 1)
                                : draw_size(work, peer->max_sum_bytes / sizeof(uint16_t), 8);
    probe_prepare_on_gpu(peer->device, probe);
    if (probe.gathers)
      collective_all_gather(peer, probe.residual, probe.count * sizeof(uint32_t));
    else
      collective_reduce_into(peer, probe.residual, probe.count);
    probe_check_on_gpu(peer->device, probe);
  }
}

static struct probe_counts read_counts(struct device *device, struct probe probe) {
  struct probe_counts counts;
  device->copy(device, &counts, probe.counts, sizeof counts);
  device_synchronize(device);
  return counts;
}

// With no peer to answer, only an abort ends the wait. The probe must see those sums as wrong.
static void check_abort(struct graph_work *work) {
  struct device *device = work->collective->device;
  queue_graph(work);
  clock_sleep_s(0.2);
  ASSERT(cudaStreamQuery(cuda_lend_stream(device)) == cudaErrorNotReady);
  collective_abort(work->collective);
  ASSERT(read_counts(device, work->probe).wrong_checks > 0);
}

static struct collective *collective_to_abort;

// A client of MPS that is killed leaves the others undefined, so the first alarm only ends the
// waits. The sums then come out wrong.
static void on_alarm(int number) {
  signal(number, SIG_DFL);
  alarm(SPARE_S);
  collective_abort(collective_to_abort);
}

static int run_rank(struct bootstrap ranks) {
  alarm(SPARE_S + (unsigned)(replay_count * SUMS_PER_GRAPH / LEAST_SUMS_PER_S));
  struct error error;
  struct device *device = cuda_device_open(DTYPE_BF16, 0, &error);
  if (!device) fatal("%s", error.message);
  // No message here is large enough to need what lies beneath.
  struct collective *beneath = collective_alone(device, MAX_COUNT);
  beneath->ranks = ranks;
  struct collective *peer = collective_to_abort = peer_open(beneath, true, &error);
  if (!peer) fatal("%s", error.message);
  peer->trust(peer);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
  struct allotter allotter = allotter_of(device);
  struct graph_work work = {
      .collective = peer,
      .probe = {.counts = allot_zeros(&allotter, sizeof(struct probe_counts)),
                .partial_sums = peer->partial_sums,
                .residual = device->allocate(device, MAX_COUNT * sizeof(uint16_t)),
                .rank = ranks.rank,
                .rank_count = ranks.rank_count}};
  struct device_graph *graphs[GRAPH_COUNT];
  for (int i = 0; i < GRAPH_COUNT; i++)
    graphs[i] = device->capture(device, queue_graph, &work, NULL);
  double started_s = clock_now_s();
  for (long i = 0; i < replay_count; i++)
    device->replay(device, graphs[mix_bits((uint64_t)i + 1) % GRAPH_COUNT]);
  struct probe_counts counts = read_counts(device, work.probe);
  bool right = bootstrap_all(&ranks, !counts.wrong_checks &&
                                         counts.checks == replay_count * (SUMS_PER_GRAPH + 1));
  if (ranks.rank == 0) {
    printf("%d ranks: %ld sums and %ld gathers in %.1f s, %s\n", ranks.rank_count,
           replay_count * SUMS_PER_GRAPH, replay_count, clock_now_s() - started_s,
           right ? "all right" : "SOME WRONG");
    if (right) check_abort(&work);
  }
  return !bootstrap_all(&ranks, right);
}

// CUDA does not survive a fork, so only children touch it.
static int look_for_gpu(struct bootstrap ranks) {
  (void)ranks;
  struct error why;
  if (cuda_device_count(&why) > 0) return 0;
  printf("skipped: there is no GPU: %s\n", why.message);
  return SKIPPED;
}

int main(int argc, char **argv) {
  (void)argc;
  int status = forked_run(1, look_for_gpu);
  if (status) return status;
  if (!getenv("CUDA_MPS_PIPE_DIRECTORY")) {
    execl("tools/with-mps", "tools/with-mps", argv[0], NULL);
    fatal("cannot run tools/with-mps");
  }
  // The larger groups are slower, and take a quarter each.
  long sum_count = strtol(environment_text("LOCKSTEP_TEST_SUMS", "1000000"), NULL, 10);
  for (int rank_count = 2; rank_count <= PEER_MAX_RANKS && !status; rank_count *= 2) {
    replay_count = CEIL_DIV(sum_count / (rank_count == 2 ? 2 : 4), SUMS_PER_GRAPH);
    status = forked_run(rank_count, run_rank);
  }
  return status;
}
