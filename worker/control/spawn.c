#include "worker/control/spawn.h"

#include <errno.h>

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/numbers.h"

#define PREFIX "LOCKSTEP_SPAWNED_"

static const double REAP_PERIOD_S = 0.005;

static int spawn_one(char **argv, struct spawn_order order) {
  char *own[] = {string_format(PREFIX "RANK=%d", order.rank),
                 string_format(PREFIX "BY=%d", getpid()),
                 string_format(PREFIX "LEADER=%s", order.leader_address),
                 string_format(PREFIX "TOKEN=%s", order.token)};
  struct ARRAY_OF(char *) environment = {0};
  array_append(&environment, own, COUNT_OF(own));
  for (char **entry = environ; *entry; entry++) array_push(&environment, *entry);
  array_push(&environment, NULL);

  // Standard output is the leader's alone.
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);

  pid_t pid;
  int failure = posix_spawn(&pid, "/proc/self/exe", &files, NULL, argv, environment.items);
  if (failure) fatal("cannot start rank %d: %s", order.rank, strerror(failure));
  posix_spawn_file_actions_destroy(&files);

  for (size_t i = 0; i < COUNT_OF(own); i++) free(own[i]);
  array_free(&environment);
  return pid;
}

void spawn_ranks(struct spawned *spawned, char **argv, int count, struct spawn_order order) {
  for (int i = 0; i < count; i++, order.rank++)
    array_push(spawned, (struct spawned_rank){order.rank, spawn_one(argv, order)});
}

bool spawn_check(const struct spawned *spawned, struct error *error) {
  for (size_t i = 0; i < spawned->count; i++) {
    siginfo_t end = {0};
    waitid(P_PID, (id_t)spawned->items[i].pid, &end, WEXITED | WNOHANG | WNOWAIT);
    if (!end.si_pid) continue;
    bool has_exited = end.si_code == CLD_EXITED;
    if (has_exited && end.si_status == 0) return kill(getpid(), SIGTERM) == 0;
    return (has_exited && end.si_status == ERROR_INPUT ? error_input : error_failure)(
        error, "rank %d has ended before the group was whole, with %s %d", spawned->items[i].rank,
        has_exited ? "status" : "signal", end.si_status);
  }
  return true;
}

static bool reap_one(struct spawned_rank child, double deadline_s, struct error *error) {
  int status = 0;
  pid_t changed;
  while (!(changed = waitpid(child.pid, &status, WNOHANG | WUNTRACED)) &&
         clock_now_s() < deadline_s)
    clock_sleep_s(REAP_PERIOD_S);
  if (!changed || WIFSTOPPED(status)) {
    kill(child.pid, SIGKILL);
    waitpid(child.pid, NULL, 0);
    return error_failure(error, "rank %d did not exit with the group, and was killed", child.rank);
  }
  return status == 0 || error_failure(error, "rank %d has not exited cleanly", child.rank);
}

bool spawn_reap(struct spawned *spawned, double deadline_s, struct error *error) {
  bool clean = true;
  for (size_t i = 0; i < spawned->count; i++)
    clean &= reap_one(spawned->items[i], deadline_s, error);
  array_free(spawned);
  return clean;
}

bool spawn_read_order(struct spawn_order *order) {
  const char *rank = getenv(PREFIX "RANK"), *parent = getenv(PREFIX "BY");
  *order = (struct spawn_order){.leader_address = getenv(PREFIX "LEADER"),
                                .token = getenv(PREFIX "TOKEN")};
  if (!rank || !parent || !order->leader_address || !order->token) return false;
  order->rank = (int)strtol(rank, NULL, 10);
  prctl(PR_SET_NAME, program_invocation_short_name); // Rather than "exe".
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != strtol(parent, NULL, 10)) fatal("the rank that has started this one has exited");
  return true;
}
