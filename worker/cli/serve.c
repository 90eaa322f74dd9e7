// lockstep serve
#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/cli/access.h"
#include "worker/cli/group.h"

struct serve_options {
  const char *address, *ready_path;
  double drain_timeout_s;
};

#define AT(field) offsetof(struct serve_options, field)

static const struct option OPTIONS[] = {
    {"--listen", "HOST:PORT", OPTION_TEXT, AT(address), 0, 0, "public gRPC; port 0 picks one"},
    {"--ready-file", "PATH", OPTION_TEXT, AT(ready_path), 0, 0,
     "holds the address for as long as the group takes requests"},
    {"--drain-timeout", "S", OPTION_NUMBER, AT(drain_timeout_s), 0, 86400,
     "the time that running requests get after SIGTERM"},
};

static sem_t stop_signals;
static volatile sig_atomic_t is_serving;

// While loading there is nothing to drain, and the followers die with their leader.
static void on_stop_signal(int number) {
  (void)number;
  if (!is_serving) _exit(0);
  sem_post(&stop_signals);
}

static void catch_signals(void) {
  sem_init(&stop_signals, 0, 0);
  struct sigaction action = {.sa_handler = on_stop_signal, .sa_flags = SA_RESTART};
  sigaction(SIGTERM, &action, NULL);
  sigaction(SIGINT, &action, NULL);
  signal(SIGPIPE, SIG_IGN);
}

// Other hosts cannot dial a wildcard. They get the name by which the ranks have reached this host.
static const char *public_host(const struct group *group) {
  const struct launch *launch = &group->team.options.launch;
  return launch->is_on_loopback ? group->service.ranks[0].member.host : launch->leader_host;
}

// Written whole or not at all.
static bool write_ready_file(const char *path, const char *address, const char *host,
                             struct error *error) {
  bool wildcard = strncmp(address, "0.0.0.0:", 8) == 0 || strncmp(address, "[::]:", 5) == 0;
  char *draft = string_format("%s.%d", path, getpid());
  FILE *file = fopen(draft, "we");
  if (file)
    fprintf(file, "%s%s\n", wildcard ? host : "", wildcard ? strrchr(address, ':') : address);
  bool written = file && fclose(file) == 0 && rename(draft, path) == 0;
  if (!written) {
    error_input(error, "--ready-file %s: %s", path, strerror(errno));
    unlink(draft);
  }
  free(draft);
  return written;
}

// Finds out before loading whether the file can be written, and removes one that is stale.
static bool clear_ready_file(const char *path, struct error *error) {
  char *draft = string_format("%s.%d", path, getpid());
  FILE *file = fopen(draft, "we");
  bool cleared =
      file && fclose(file) == 0 && unlink(draft) == 0 && (unlink(path) == 0 || errno == ENOENT);
  free(draft);
  return cleared || error_input(error, "--ready-file %s: %s", path, strerror(errno));
}

static void drain(struct group *group, struct rpc_server *server, double timeout_s) {
  engine_drain(group->service.engine);
  rpc_server_drain(server);
  log_info("draining for up to %g s", timeout_s);
  rpc_server_await_open_calls(server, clock_now_s() + timeout_s);
}

bool serve_command(const struct invocation *invocation, struct error *error) {
  struct serve_options own = {.address = SERVICE_DEFAULT_ADDRESS, .drain_timeout_s = 25};
  struct group_options group_options;
  struct access access;
  struct option_set sets[] = {group_options_init(&group_options), OPTION_SET(OPTIONS, &own),
                              access_options_of_server(&access)};
  if (!options_parse(invocation, sets, COUNT_OF(sets), error) ||
      !team_find_place(&group_options, error))
    return false;
  if (group_options.launch.rank != 0) group_start(&group_options, invocation->argv, error);
  catch_signals();
  if (!access_read(&access, error) || (own.ready_path && !clear_ready_file(own.ready_path, error)))
    return false;

  // A port that is taken should not cost a load.
  struct rpc_server *server =
      service_bind(own.address, access_secret_or_null(&access), access.tls, error);
  if (!server) return false;
  struct group *group = group_start(&group_options, invocation->argv, error);
  if (!group) {
    rpc_server_free(server);
    return false;
  }
  group_serve(group, server);
  group->team.ready_path = own.ready_path;
  is_serving = true;
  const char *address = rpc_server_address(server);
  if (own.ready_path && !write_ready_file(own.ready_path, address, public_host(group), error))
    fatal("%s", error->message);
  printf("ready %s\n", address);
  fflush(stdout);

  while (sem_wait(&stop_signals) != 0) continue;
  group->team.ready_path = NULL; // From here on, the file may be a successor's.
  if (own.ready_path) unlink(own.ready_path);
  drain(group, server, own.drain_timeout_s);
  return group_stop(group, true, error);
}
