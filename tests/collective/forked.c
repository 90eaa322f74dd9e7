#include "tests/collective/forked.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker/base/numbers.h"

enum { BOARD_BYTES = 1 << 20 };

static struct board {
  pthread_barrier_t barrier;
  char bytes[BOARD_BYTES];
} * board;

static void gather(void *context, const void *own, size_t bytes, void *all) {
  const struct bootstrap *ranks = context;
  ASSERT(ranks->rank_count * bytes <= BOARD_BYTES);
  memcpy(board->bytes + ranks->rank * bytes, own, bytes);
  pthread_barrier_wait(&board->barrier);
  if (ranks->rank == 0) memcpy(all, board->bytes, ranks->rank_count * bytes);
  pthread_barrier_wait(&board->barrier);
}

static void broadcast(void *context, void *data, size_t bytes) {
  const struct bootstrap *ranks = context;
  ASSERT(bytes <= BOARD_BYTES);
  if (ranks->rank == 0) memcpy(board->bytes, data, bytes);
  pthread_barrier_wait(&board->barrier);
  memcpy(data, board->bytes, bytes);
  pthread_barrier_wait(&board->barrier);
}

int forked_run(int rank_count, int (*run)(struct bootstrap ranks)) {
  board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&board->barrier, &shared, (unsigned)rank_count);
  fflush(stdout);
  for (int rank = 0; rank < rank_count; rank++)
    if (fork() == 0) {
      struct bootstrap ranks = {&ranks, rank, rank_count, gather, broadcast};
      int status = run(ranks);
      fflush(stdout);
      _exit(status);
    }
  int worst = 0;
  for (int status; wait(&status) > 0;)
    worst = MAX(worst, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
  munmap(board, sizeof *board);
  return worst;
}
