// lockstep serve
#include <stdio.h>

#include "worker/api/http/port.h"
#include "worker/api/monitor/monitor.h"
#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/cli/commands.h"
#include "worker/cli/ready_file.h"
#include "worker/control/stop_signal.h"
#include "worker/group/group.h"
#include "worker/options/access.h"

struct serve_options {
  const char *address, *http_address, *metrics_address, *ready_path;
  double drain_timeout_s;
  int log_format; // enum log_format
  struct access access;
  struct http_port *http; // Once it is open, if there is one.
};

#define AT(field) offsetof(struct serve_options, field)

static const struct option OPTIONS[] = {
    {"--listen", "HOST:PORT", OPTION_TEXT, AT(address), 0, 0, "public gRPC; port 0 picks one"},
    {"--http-listen", "HOST:PORT", OPTION_TEXT, AT(http_address), 0, 0,
     "the OpenAI API, with the same key and certificate"},
    {"--metrics-listen", "HOST:PORT", OPTION_TEXT, AT(metrics_address), 0, 0,
     "HTTP /metrics, /health and /ready, on every node"},
    {"--ready-file", "PATH", OPTION_TEXT, AT(ready_path), 0, 0,
     "holds the address for as long as the group takes requests"},
    {"--drain-timeout", "S", OPTION_NUMBER, AT(drain_timeout_s), 0, OPTION_MAX_TIMEOUT_S,
     "the time that running requests get after SIGTERM"},
    {"--log-format", "text|json", OPTION_CHOICE, AT(log_format), 0, 0, "of every rank's log lines"},
};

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

static void warn_if_open_to_all(const struct access *access, const char *address) {
  char *host = string_format("%.*s", (int)(strrchr(address, ':') - address), address);
  if (!access_secret_or_null(access) && !launch_is_loopback(host))
    log_warning("anyone who can reach %s can use the model; set LOCKSTEP_API_KEY or --api-key-file",
                address);
  free(host);
}

static bool open_http(struct serve_options *own, struct error *error) {
  if (!own->http_address) return true;
  own->http = http_port_open(own->http_address, access_secret_or_null(&own->access),
                             own->access.tls, error);
  if (!own->http) return error_prefix(error, "--http-listen");
  warn_if_open_to_all(&own->access, http_port_address(own->http));
  return true;
}

static void announce(const struct serve_options *own, struct group *group) {
  const char *address = rpc_server_address(group->team.server);
  struct error error;
  monitor_report(group->team.options.monitor, true, &group->service);
  if (own->ready_path && !ready_file_write(own->ready_path, address, public_host(group), &error))
    fatal("%s", error.message);
  printf("ready %s\n", address);
  if (own->http) printf("http %s\n", http_port_address(own->http));
  fflush(stdout);
}

static void drain(const struct serve_options *own, struct group *group) {
  struct rpc_server *server = group->team.server;
  double deadline_s = clock_now_s() + own->drain_timeout_s;
  ready_file_remove();
  monitor_report(group->team.options.monitor, false, &group->service);
  roster_drain(group->service.roster);
  rpc_server_drain(server);
  http_port_drain(own->http);
  log_info("draining for up to %g s", own->drain_timeout_s);
  rpc_server_await_open_calls(server, deadline_s);
  http_port_await_open_calls(own->http, deadline_s);
  roster_await_empty(group->service.roster, deadline_s);
  group_cut_off(group);
  http_port_close(own->http);
  rpc_server_hang_up(server, deadline_s);
  monitor_report(group->team.options.monitor, false, NULL);
}

static bool lead(struct serve_options *own, const struct group_options *options, char **argv,
                 struct error *error) {
  if (!access_read(&own->access, error)) return false;
  // A port that is taken should not cost a load.
  struct rpc_server *server =
      port_bind(own->address, access_secret_or_null(&own->access), own->access.tls, error);
  if (!server) return false;
  warn_if_open_to_all(&own->access, rpc_server_address(server));
  bool is_clear =
      open_http(own, error) && (!own->ready_path || ready_file_clear(own->ready_path, error));
  struct group *group = is_clear ? group_start(options, argv, error) : NULL;
  if (!group) {
    http_port_close(own->http);
    rpc_server_free(server);
    return false;
  }
  stop_signal_defer(); // While loading there was nothing to drain.
  group_serve(group, server);
  http_port_serve(own->http, &group->service);
  engine_log_load(group->service.engine);
  announce(own, group);
  stop_signal_await();
  drain(own, group);
  return group_stop(group, true, error);
}

bool serve_command(const struct invocation *invocation, struct error *error) {
  struct serve_options own = {.address = PORT_DEFAULT_ADDRESS, .drain_timeout_s = 25};
  struct group_options options;
  struct option_set sets[] = {group_options_init(&options, ALL_GROUP_OPTIONS),
                              OPTION_SET(OPTIONS, &own), access_options_of_server(&own.access)};
  if (!options_parse(invocation, sets, COUNT_OF(sets), error)) return false;
  log_set_format(own.log_format);
  stop_signal_expect();
  if (!team_find_place(&options, error) || !open_monitor(own.metrics_address, &options, error))
    return false;
  if (options.launch.rank != 0) group_start(&options, invocation->argv, error); // Never returns.
  bool succeeded = lead(&own, &options, invocation->argv, error);
  monitor_close(options.monitor);
  return succeeded;
}
