#include "worker/control/spawn.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/numbers.h"
#include "worker/base/random.h"

#define PREFIX "LOCKSTEP_SPAWNED_"

static const double REAP_PERIOD_S = 0.005;

void spawn_make_token(char token[SPAWN_TOKEN_BYTES]) {
  snprintf(token, SPAWN_TOKEN_BYTES, "%016" PRIx64 "%016" PRIx64, random_fresh(), random_fresh());
}

static int spawn_one(char **argv, struct spawn_order order) {
  char *own[] = {string_format(PREFIX "RANK=%d", order.rank),
                 string_format(PREFIX "BY=%d", getpid()),
                 string_format(PREFIX "LEADER=%s", order.leader_address),
                 string_format(PREFIX "TOKEN=%s", order.token),
                 string_format(PREFIX "MODEL=%s", order.model_folder)};
  struct ARRAY_OF(char *) environment = {0};
  array_append(&environment, own, COUNT_OF(own));
  for (char **entry = environ; *entry; entry++) array_push(&environment, *entry);
  array_push(&environment, NULL);

  sigset_t left_to_leader;
  sigemptyset(&left_to_leader);
  sigaddset(&left_to_leader, SIGINT);
  sigaddset(&left_to_leader, SIGTERM);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &left_to_leader);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  // Standard output is the leader's alone.
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);

  pid_t pid;
  int failure = posix_spawn(&pid, "/proc/self/exe", &files, &attributes, argv, environment.items);
  if (failure) fatal("cannot start rank %d: %s", order.rank, strerror(failure));
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  for (size_t i = 0; i < COUNT_OF(own); i++) free(own[i]);
  array_free(&environment);
  return pid;
}

void spawn_followers(struct spawned *spawned, char **argv, int rank_count,
                     struct spawn_order order) {
  for (order.rank = 1; order.rank < rank_count; order.rank++)
    array_push(spawned, spawn_one(argv, order));
}

bool spawn_check(struct spawned *spawned, struct error *error) {
  for (size_t i = 0; i < spawned->count; i++) {
    siginfo_t end = {0};
    if (waitid(P_PID, (id_t)spawned->items[i], &end, WEXITED | WNOHANG | WNOWAIT) == 0 &&
        end.si_pid)
      return error_failure(error, "rank %zu has ended before it joined, with %s %d", i + 1,
                           end.si_code == CLD_EXITED ? "status" : "signal", end.si_status);
  }
  return true;
}

bool spawn_reap(struct spawned *spawned, double deadline_s) {
  bool clean = true;
  for (size_t i = 0; i < spawned->count; i++) {
    int status = 0;
    while (waitpid(spawned->items[i], &status, WNOHANG) == 0) {
      if (clock_now_s() > deadline_s) kill(spawned->items[i], SIGKILL);
      clock_sleep_s(REAP_PERIOD_S);
    }
    clean &= status == 0;
  }
  array_free(spawned);
  return clean;
}

bool spawn_read_order(struct spawn_order *order) {
  const char *rank = getenv(PREFIX "RANK"), *leader_pid = getenv(PREFIX "BY");
  *order = (struct spawn_order){.leader_address = getenv(PREFIX "LEADER"),
                                .token = getenv(PREFIX "TOKEN"),
                                .model_folder = getenv(PREFIX "MODEL")};
  if (!rank || !leader_pid || !order->leader_address || !order->token || !order->model_folder)
    return false;
  order->rank = (int)strtol(rank, NULL, 10);
  prctl(PR_SET_NAME, program_invocation_short_name); // Rather than "exe".
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != strtol(leader_pid, NULL, 10)) fatal("rank 0 has already exited");
  return true;
}
