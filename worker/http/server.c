// Listening, and the thread that runs the events.
#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/thread.h"
#include "worker/http/parts.h"
#include "worker/rpc/gate.h"

// Beyond this the kernel takes no more for a client that lags, so that its call learns of the lag.
enum { UNSENT_BYTES = 64 << 10 };
enum { KEEPALIVE_PROBES = 3 };

static void on_bell(evutil_socket_t descriptor, short what, void *context) {
  (void)what;
  struct http_server *server = context;
  eventfd_read(descriptor, &(eventfd_t){0});
  calls_attend(server);
  if (server->is_stopping) event_base_loopexit(server->events, NULL);
}

static void *run(void *events) {
  event_base_dispatch(events);
  return NULL;
}

// Its lines would not have our form, and what matters of them comes back as a result.
static void drop_log_line(int severity, const char *line) {
  (void)severity, (void)line;
}

static bool load_identity(struct http_server *server, struct error *error) {
  struct rpc_tls tls = server->options.tls;
  if (!tls.is_on) return true;
  SSL_CTX *context = server->tls = SSL_CTX_new(TLS_server_method());
  if (!context || SSL_CTX_use_certificate_chain_file(context, tls.certificate_path) != 1 ||
      SSL_CTX_use_PrivateKey_file(context, tls.key_path, SSL_FILETYPE_PEM) != 1)
    return error_input(error, "cannot use the certificate %s with the key %s: %s",
                       tls.certificate_path, tls.key_path, ERR_error_string(ERR_get_error(), NULL));
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  return true;
}

static void set_tcp_option(int listener, int name, int value) {
  setsockopt(listener, IPPROTO_TCP, name, &value, sizeof value);
}

// Connections inherit these. evhttp has turned keep-alive probes on.
static void tune(int listener) {
  listen(listener, SOMAXCONN); // evhttp's backlog is 128.
  set_tcp_option(listener, TCP_NODELAY, true);
  set_tcp_option(listener, TCP_NOTSENT_LOWAT, UNSENT_BYTES);
  set_tcp_option(listener, TCP_KEEPIDLE, CLIENT_TIMEOUT_S / (KEEPALIVE_PROBES + 1));
  set_tcp_option(listener, TCP_KEEPINTVL, CLIENT_TIMEOUT_S / (KEEPALIVE_PROBES + 1));
  set_tcp_option(listener, TCP_KEEPCNT, KEEPALIVE_PROBES);
}

static bool listen_on(struct http_server *server, const char *address, struct error *error) {
  if (!rpc_check_address(address, error)) return false;
  const char *colon = strrchr(address, ':');
  int host_bytes = (int)(colon - address), bracket = address[0] == '[' && colon[-1] == ']';
  char *host = string_format("%.*s", host_bytes - 2 * bracket, address + bracket);
  struct evhttp_bound_socket *socket =
      evhttp_bind_socket_with_handle(server->http, host, (uint16_t)strtol(colon + 1, NULL, 10));
  free(host);
  if (!socket)
    return error_failure(
        error, "cannot listen on %s: the port is taken, or the address is not this host's",
        address);
  int listener = evhttp_bound_socket_get_fd(socket);
  tune(listener);
  gate_open(gate_port_of(listener), server->options.max_connections);
  server->address = string_format("%.*s:%d", host_bytes, address, gate_port_of(listener));
  return true;
}

static struct http_server *create(struct http_options options) {
  struct http_server *server = NEW(struct http_server, 1);
  *server = (struct http_server){.options = options,
                                 .events = event_base_new(),
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .call_closed = PTHREAD_COND_INITIALIZER};
  TAILQ_INIT(&server->woken);
  int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (!server->events || bell < 0) fatal("cannot start an HTTP server: %s", strerror(errno));
  server->bell = event_new(server->events, bell, EV_READ | EV_PERSIST, on_bell, server);
  event_add(server->bell, NULL);
  struct evhttp *http = server->http = evhttp_new(server->events);
  evhttp_set_allowed_methods(http, UINT16_MAX); // The routes refuse them.
  evhttp_set_max_headers_size(http, MAX_HEADER_BYTES);
  evhttp_set_max_body_size(http, (ev_ssize_t)options.max_body_bytes);
  evhttp_set_bevcb(http, connection_accept, server);
  evhttp_set_gencb(http, call_open, server);
  return server;
}

static void destroy(struct http_server *server) {
  while (!LIST_EMPTY(&server->connections)) connection_close(LIST_FIRST(&server->connections));
  evhttp_free(server->http);
  int bell = event_get_fd(server->bell);
  event_free(server->bell);
  close(bell);
  event_base_free(server->events);
  SSL_CTX_free(server->tls);
  array_free(&server->by_descriptor);
  free(server->address);
  free(server);
}

struct http_server *http_server_open(const char *address, struct http_options options,
                                     struct error *error) {
  signal(SIGPIPE, SIG_IGN); // libevent writes to clients that may have gone.
  event_set_log_callback(drop_log_line);
  struct http_server *server = create(options);
  if (!load_identity(server, error) || !listen_on(server, address, error)) {
    destroy(server);
    return NULL;
  }
  server->thread = thread_start(run, server->events);
  return server;
}

void http_server_close(struct http_server *server) {
  server->is_stopping = true;
  eventfd_write(event_get_fd(server->bell), 1);
  pthread_join(server->thread, NULL);
  destroy(server);
}

const char *http_server_address(const struct http_server *server) {
  return server->address;
}

void http_server_drain(struct http_server *server) {
  server->is_draining = true;
}

void http_server_await_open_calls(struct http_server *server, double deadline_s) {
  pthread_mutex_lock(&server->lock);
  while (server->awaited_count && clock_wait_until(&server->call_closed, &server->lock, deadline_s))
    continue;
  pthread_mutex_unlock(&server->lock);
}
