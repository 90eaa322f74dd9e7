// lockstep serve
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "worker/api/monitor/monitor.h"
#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/base/thread.h"
#include "worker/cli/access.h"
#include "worker/cli/group.h"
#include "worker/cli/ready_file.h"

struct serve_options {
  const char *address, *metrics_address, *ready_path;
  double drain_timeout_s;
  int log_format; // enum log_format
  struct access access;
};

#define AT(field) offsetof(struct serve_options, field)

static const struct option OPTIONS[] = {
    {"--listen", "HOST:PORT", OPTION_TEXT, AT(address), 0, 0, "public gRPC; port 0 picks one"},
    {"--metrics-listen", "HOST:PORT", OPTION_TEXT, AT(metrics_address), 0, 0,
     "HTTP /metrics, /health and /ready, on every node"},
    {"--ready-file", "PATH", OPTION_TEXT, AT(ready_path), 0, 0,
     "holds the address for as long as the group takes requests"},
    {"--drain-timeout", "S", OPTION_NUMBER, AT(drain_timeout_s), 0, OPTION_MAX_TIMEOUT_S,
     "the time that running requests get after SIGTERM"},
    {"--log-format", "text|json", OPTION_CHOICE, AT(log_format), 0, 0, "of every rank's log lines"},
};

static sem_t stop_signals;
// Set by a signal or by serving, whichever is first.
static atomic_flag start_is_over = ATOMIC_FLAG_INIT;

static void on_stop_signal(int number) {
  (void)number;
  sem_post(&stop_signals);
}

// While loading there is nothing to drain.
static void *await_stop_signal(void *unused) {
  while (sem_wait(&stop_signals) != 0) continue;
  if (!atomic_flag_test_and_set(&start_is_over)) team_call_off();
  return unused;
}

// Returns a thread that ends when it is time to drain.
static pthread_t catch_signals(void) {
  sem_init(&stop_signals, 0, 0);
  struct sigaction action = {.sa_handler = on_stop_signal, .sa_flags = SA_RESTART};
  sigaction(SIGTERM, &action, NULL);
  sigaction(SIGINT, &action, NULL);
  signal(SIGPIPE, SIG_IGN);
  return thread_start(await_stop_signal, NULL);
}

// Other hosts cannot dial a wildcard. They get the name by which the ranks have reached this host.
static const char *public_host(const struct group *group) {
  const struct launch *launch = &group->team.options.launch;
  return launch->is_on_loopback ? group->service.ranks[0].host : launch->leader_host;
}

// The ranks on one host have the same options, and cannot all have the same port.
static bool open_monitor(const char *address, struct group_options *options, struct error *error) {
  if (!address || !options->launch.is_first_on_host) return true;
  options->monitor = monitor_open(address, error);
  return options->monitor || error_prefix(error, "--metrics-listen");
}

static void announce(const struct serve_options *own, struct group *group) {
  const char *address = rpc_server_address(group->team.server);
  struct error error;
  group->team.ready_path = own->ready_path;
  monitor_report(group->team.options.monitor, true, &group->service);
  if (own->ready_path && !ready_file_write(own->ready_path, address, public_host(group), &error))
    fatal("%s", error.message);
  printf("ready %s\n", address);
  fflush(stdout);
}

static void drain(const struct serve_options *own, struct group *group) {
  group->team.ready_path = NULL; // From here on, the file may be a successor's.
  if (own->ready_path) unlink(own->ready_path);
  monitor_report(group->team.options.monitor, false, &group->service);
  roster_drain(group->service.roster);
  rpc_server_drain(group->team.server);
  log_info("draining for up to %g s", own->drain_timeout_s);
  double deadline_s = clock_now_s() + own->drain_timeout_s;
  rpc_server_await_open_calls(group->team.server, deadline_s);
  roster_await_empty(group->service.roster, deadline_s);
  monitor_report(group->team.options.monitor, false, NULL);
}

static bool lead(struct serve_options *own, const struct group_options *options, char **argv,
                 struct error *error) {
  pthread_t signal_thread = catch_signals();
  if (!access_read(&own->access, error) ||
      (own->ready_path && !ready_file_clear(own->ready_path, error)))
    return false;
  // A port that is taken should not cost a load.
  struct rpc_server *server =
      port_bind(own->address, access_secret_or_null(&own->access), own->access.tls, error);
  if (!server) return false;
  struct group *group = group_start(options, argv, error);
  if (!group) {
    rpc_server_free(server);
    return false;
  }
  if (atomic_flag_test_and_set(&start_is_over)) team_call_off();
  group_serve(group, server);
  engine_log_load(group->service.engine);
  announce(own, group);
  pthread_join(signal_thread, NULL);
  drain(own, group);
  return group_stop(group, true, error);
}

bool serve_command(const struct invocation *invocation, struct error *error) {
  struct serve_options own = {.address = PORT_DEFAULT_ADDRESS, .drain_timeout_s = 25};
  struct group_options options;
  struct option_set sets[] = {group_options_init(&options), OPTION_SET(OPTIONS, &own),
                              access_options_of_server(&own.access)};
  if (!options_parse(invocation, sets, COUNT_OF(sets), error)) return false;
  log_set_format(own.log_format);
  if (!team_find_place(&options, error) || !open_monitor(own.metrics_address, &options, error))
    return false;
  if (options.launch.rank != 0) group_start(&options, invocation->argv, error); // Never returns.
  bool succeeded = lead(&own, &options, invocation->argv, error);
  monitor_close(options.monitor);
  return succeeded;
}
