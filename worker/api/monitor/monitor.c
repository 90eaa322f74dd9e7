#include "worker/api/monitor/monitor.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <netdb.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "worker/api/monitor/metrics.h"
#include "worker/base/log.h"
#include "worker/base/thread.h"
#include "worker/rpc/gate.h"
#include "worker/rpc/rpc.h"

enum { IDLE_TIMEOUT_S = 20, MAX_HEADER_BYTES = 16 << 10, MAX_CONNECTIONS = 128 };

struct monitor {
  struct event_base *events;
  struct evhttp *http;
  int stop_descriptor;
  pthread_t thread;

  pthread_mutex_t lock; // Guards the rest.
  bool is_ready;
  const struct service *service;
};

// Writes the page's body, and returns its status.
static int write_page(const struct monitor *monitor, const char *path, FILE *body) {
  if (strcmp(path, "/metrics") == 0) {
    metrics_write(body, monitor->is_ready, monitor->service);
    return HTTP_OK;
  }
  if (strcmp(path, "/health") == 0) {
    fputs("alive\n", body);
    return HTTP_OK;
  }
  if (strcmp(path, "/ready") == 0) {
    fputs(monitor->is_ready ? "ready\n" : "loading or draining\n", body);
    return monitor->is_ready ? HTTP_OK : HTTP_SERVUNAVAIL;
  }
  fputs("try /metrics, /health or /ready\n", body);
  return HTTP_NOTFOUND;
}

static void on_request(struct evhttp_request *request, void *context) {
  struct monitor *monitor = context;
  const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
  char *text = NULL;
  size_t size = 0;
  FILE *body = open_memstream(&text, &size);
  if (!body) fatal("out of host memory for a page of metrics");
  pthread_mutex_lock(&monitor->lock);
  int status = write_page(monitor, path ? path : "", body);
  pthread_mutex_unlock(&monitor->lock);
  fclose(body);
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                    "text/plain; version=0.0.4; charset=utf-8");
  if (evhttp_request_get_command(request) == EVHTTP_REQ_GET)
    evbuffer_add(evhttp_request_get_output_buffer(request), text, size);
  evhttp_send_reply(request, status, NULL, NULL);
  free(text);
}

static void on_stop(evutil_socket_t descriptor, short what, void *events) {
  (void)descriptor, (void)what;
  event_base_loopbreak(events);
}

static void *run(void *events) {
  event_base_dispatch(events);
  return NULL;
}

// Its lines would not have our form, and what matters of them comes back as a result.
static void drop_log_line(int severity, const char *line) {
  (void)severity, (void)line;
}

// evhttp would buffer all that a client sends while it leaves an answer unread.
static struct bufferevent *bound_input(struct event_base *events, void *unused) {
  (void)unused;
  struct bufferevent *connection = bufferevent_socket_new(events, -1, 0);
  if (connection) bufferevent_setwatermark(connection, EV_READ, 0, (size_t)2 * MAX_HEADER_BYTES);
  return connection;
}

static int port_of(struct evhttp_bound_socket *socket) {
  struct sockaddr_storage bound;
  socklen_t size = sizeof bound;
  char port[NI_MAXSERV] = "";
  getsockname(evhttp_bound_socket_get_fd(socket), (struct sockaddr *)&bound, &size);
  getnameinfo((struct sockaddr *)&bound, size, NULL, 0, port, sizeof port, NI_NUMERICSERV);
  return (int)strtol(port, NULL, 10);
}

static bool listen_on(struct evhttp *http, const char *address, struct error *error) {
  if (!rpc_check_address(address, error)) return false;
  const char *colon = strrchr(address, ':');
  int host_bytes = (int)(colon - address), bracket = address[0] == '[' && colon[-1] == ']';
  char *host = string_format("%.*s", host_bytes - 2 * bracket, address + bracket);
  struct evhttp_bound_socket *socket =
      evhttp_bind_socket_with_handle(http, host, (uint16_t)strtol(colon + 1, NULL, 10));
  free(host);
  if (!socket)
    return error_failure(
        error, "cannot listen on %s: the port is taken, or the address is not this host's",
        address);
  listen(evhttp_bound_socket_get_fd(socket), SOMAXCONN); // evhttp's backlog is 128.
  gate_open(port_of(socket), MAX_CONNECTIONS);
  log_info("metrics are at http://%.*s:%d/metrics", host_bytes, address, port_of(socket));
  return true;
}

static void destroy(struct monitor *monitor) {
  evhttp_free(monitor->http);
  event_base_free(monitor->events);
  close(monitor->stop_descriptor);
  free(monitor);
}

struct monitor *monitor_open(const char *address, struct error *error) {
  signal(SIGPIPE, SIG_IGN); // libevent writes to clients that may have gone.
  event_set_log_callback(drop_log_line);
  struct monitor *monitor = NEW(struct monitor, 1);
  *monitor = (struct monitor){.events = event_base_new(),
                              .stop_descriptor = eventfd(0, EFD_CLOEXEC),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
  if (!monitor->events || monitor->stop_descriptor < 0)
    fatal("cannot start the metrics server: %s", strerror(errno));
  struct evhttp *http = monitor->http = evhttp_new(monitor->events);
  evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
  evhttp_set_max_headers_size(http, MAX_HEADER_BYTES);
  evhttp_set_max_body_size(http, 0);
  evhttp_set_timeout(http, IDLE_TIMEOUT_S);
  evhttp_set_bevcb(http, bound_input, NULL);
  evhttp_set_gencb(http, on_request, monitor);
  if (!listen_on(http, address, error)) {
    destroy(monitor);
    return NULL;
  }
  event_base_once(monitor->events, monitor->stop_descriptor, EV_READ, on_stop, monitor->events,
                  NULL);
  monitor->thread = thread_start(run, monitor->events);
  return monitor;
}

void monitor_close(struct monitor *monitor) {
  if (!monitor) return;
  eventfd_write(monitor->stop_descriptor, 1);
  pthread_join(monitor->thread, NULL);
  destroy(monitor);
}

void monitor_report(struct monitor *monitor, bool is_ready, const struct service *service) {
  if (!monitor) return;
  pthread_mutex_lock(&monitor->lock);
  monitor->is_ready = is_ready;
  monitor->service = service;
  pthread_mutex_unlock(&monitor->lock);
}
