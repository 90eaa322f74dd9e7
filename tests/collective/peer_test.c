// The peer all-reduce between processes that run at the same time on one GPU, under MPS.
// LOCKSTEP_TEST_REPLAYS sets how many graphs each rank replays.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "collective/collective.h"
#include "tests/collective/peer_probe.h"
#include "worker/base/clock.h"
#include "worker/base/memory.h"

enum { SKIPPED = 77, DEFAULT_REPLAYS = 100000, BOARD_BYTES = 4096 };
enum { SPARE_S = 10, LEAST_REPLAYS_PER_S = 4000 };
enum { MAX_COUNT = PEER_MAX_BYTES / 2, SUMS_PER_GRAPH = 3 };

// An odd number of sums in a graph, so that it meets both sets of cells. The last is picked rarely.
static const int COUNTS[][SUMS_PER_GRAPH] = {{8, 4096, 2056},
                                             {4096, 4096, 4096},
                                             {8192, 72, 16384},
                                             {2048, 12296, 8},
                                             {MAX_COUNT, 8, 65544}};

// The ranks' transport, in memory that they share.
struct board {
  pthread_barrier_t barrier;
  char bytes[BOARD_BYTES];
};

static struct board *board;
static struct transport ranks;

static void gather(void *context, const void *own, size_t bytes, void *all) {
  (void)context;
  memcpy(board->bytes + ranks.rank * bytes, own, bytes);
  pthread_barrier_wait(&board->barrier);
  if (ranks.rank == 0) memcpy(all, board->bytes, ranks.rank_count * bytes);
  pthread_barrier_wait(&board->barrier);
}

static void broadcast(void *context, void *data, size_t bytes) {
  (void)context;
  if (ranks.rank == 0) memcpy(board->bytes, data, bytes);
  pthread_barrier_wait(&board->barrier);
  memcpy(data, board->bytes, bytes);
  pthread_barrier_wait(&board->barrier);
}

struct graph_work {
  struct collective *collective;
  struct probe probe;
  const int *counts;
};

static void queue_sums(void *context) {
  const struct graph_work *work = context;
  struct collective *collective = work->collective;
  for (int i = 0; i < SUMS_PER_GRAPH; i++) {
    probe_prepare(collective->device, work->probe, work->counts[i]);
    collective->reduce_into(collective, work->probe.residual, (size_t)work->counts[i]);
    probe_check(collective->device, work->probe, work->counts[i]);
  }
}

static struct probe_counts read_counts(struct device *device, struct probe probe) {
  struct probe_counts counts;
  device->copy(device, &counts, probe.counts, sizeof counts);
  device_synchronize(device);
  return counts;
}

// With no peer to answer, only the abort flag ends the wait. The probe must see that sum as wrong.
static void check_abort(struct graph_work *work) {
  struct collective *collective = work->collective;
  struct device *device = collective->device;
  queue_sums(work);
  clock_sleep_s(0.2);
  ASSERT(cudaStreamQuery(cuda_lend_stream(device)) == cudaErrorNotReady);
  collective->abort(collective);
  ASSERT(read_counts(device, work->probe).wrong_values > 0);
}

static struct collective *collective_to_abort;

// A client of MPS that is killed leaves the others undefined, so the first alarm only ends the
// waits. The sums then come out wrong.
static void on_alarm(int number) {
  signal(number, SIG_DFL);
  alarm(SPARE_S);
  collective_to_abort->abort(collective_to_abort);
}

static int run_rank(long replay_count) {
  struct error error;
  struct device *device = cuda_device_open(DTYPE_BF16, 0, &error);
  if (!device) fatal("%s", error.message);
  // No sum here is large enough to need what lies beneath.
  struct collective wide = {.device = device,
                            .ranks = ranks,
                            .name = "nothing",
                            .terms = device->allocate(device, PEER_MAX_BYTES)};
  struct collective *collective = peer_collective_open(&wide, true);
  ASSERT(collective != &wide);
  collective->is_verified = true;
  collective_to_abort = collective;
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
  struct graph_work work = {collective,
                            {cuda_allocate_zeros(device, sizeof(struct probe_counts)), wide.terms,
                             device->allocate(device, PEER_MAX_BYTES), ranks.rank,
                             ranks.rank_count},
                            NULL};
  struct device_graph *graphs[COUNT_OF(COUNTS)];
  for (size_t i = 0; i < COUNT_OF(COUNTS); i++) {
    work.counts = COUNTS[i];
    graphs[i] = device->capture(device, queue_sums, &work, NULL);
  }
  double started_s = clock_now_s();
  for (long i = 0; i < replay_count; i++) {
    uint64_t luck = mix_bits((uint64_t)i + 1);
    size_t common = COUNT_OF(COUNTS) - 1;
    device->replay(device, graphs[luck % 50 ? (luck >> 32) % common : common]);
  }
  struct probe_counts counts = read_counts(device, work.probe);
  bool right =
      transport_all(&ranks, !counts.wrong_values && counts.sums == replay_count * SUMS_PER_GRAPH);
  if (ranks.rank == 0) {
    printf("%d ranks: %ld replays and %u sums in %.1f s, %s\n", ranks.rank_count, replay_count,
           counts.sums, clock_now_s() - started_s, right ? "all right" : "SOME WRONG");
    if (right) check_abort(&work);
  }
  pthread_barrier_wait(&board->barrier);
  return !right;
}

static int await_children(void) {
  int worst = 0;
  for (int status; wait(&status) > 0;)
    worst = MAX(worst, WIFEXITED(status) ? WEXITSTATUS(status) : 1);
  return worst;
}

static int run_group(int rank_count, long replay_count) {
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&board->barrier, &shared, (unsigned)rank_count);
  for (int rank = 0; rank < rank_count; rank++)
    if (fork() == 0) {
      alarm(SPARE_S + (unsigned)(replay_count / LEAST_REPLAYS_PER_S));
      ranks = (struct transport){NULL, rank, rank_count, gather, broadcast};
      exit(run_rank(replay_count));
    }
  return await_children();
}

int main(int argc, char **argv) {
  (void)argc;
  // CUDA does not survive a fork, so only children touch it.
  struct error why;
  if (fork() == 0) {
    if (cuda_device_count(&why) > 0) return 0;
    printf("skipped: there is no GPU: %s\n", why.message);
    return SKIPPED;
  }
  int status = await_children();
  if (status) return status;
  if (!getenv("CUDA_MPS_PIPE_DIRECTORY")) {
    execl("tools/with-mps", "tools/with-mps", argv[0], NULL);
    fatal("cannot run tools/with-mps");
  }
  const char *replays = getenv("LOCKSTEP_TEST_REPLAYS");
  board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (int rank_count = 2; rank_count <= PEER_MAX_RANKS && !status; rank_count *= 2)
    status = run_group(rank_count, replays ? strtol(replays, NULL, 10) : DEFAULT_REPLAYS);
  return status;
}
