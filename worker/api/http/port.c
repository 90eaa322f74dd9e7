#include "worker/api/http/port.h"

#include <event2/http.h>
#include <openssl/crypto.h>
#include <strings.h>

#include "worker/api/http/routes.h"
#include "worker/api/monitor/pages.h"
#include "worker/api/openai/body.h"
#include "worker/api/openai/exchange.h"
#include "worker/api/openai/openai.h"
#include "worker/base/clock.h"
#include "worker/base/log.h"

enum { MAX_CONNECTIONS = 8192, MAX_TRANSIT_BYTES = 128 << 20 };

struct http_port {
  struct http_server *server;
  const char *key;
  _Atomic(struct service *) service; // NULL while the group starts.
};

// A call that has reached its route.
struct visit {
  struct http_call *call;
  struct exchange *exchange;
  bool is_streaming;
};

static void send_json(struct http_call *call, enum status status, struct bytes *body) {
  http_call_add_header(call, "Content-Type", "application/json");
  if (status == STATUS_UNAUTHORIZED) http_call_add_header(call, "WWW-Authenticate", "Bearer");
  http_call_answer(call, (int)status, body);
}

static void wake(void *context) {
  const struct visit *visit = context;
  http_call_wake(visit->call);
}

static bool is_busy(void *context) {
  const struct visit *visit = context;
  return http_call_is_sending(visit->call);
}

static void stream(void *context, struct bytes *events, bool are_last) {
  struct visit *visit = context;
  if (!visit->is_streaming) {
    http_call_add_header(visit->call, "Content-Type", "text/event-stream; charset=utf-8");
    http_call_add_header(visit->call, "Cache-Control", "no-cache");
    http_call_add_header(visit->call, "X-Accel-Buffering", "no"); // For nginx.
  }
  visit->is_streaming = true;
  http_call_stream(visit->call, events, are_last);
}

static void answer(void *context, enum status status, struct bytes *body) {
  const struct visit *visit = context;
  send_json(visit->call, status, body);
}

static void on_ready(void *context) {
  const struct visit *visit = context;
  exchange_pump(visit->exchange);
}

static void on_close(void *context) {
  struct visit *visit = context;
  exchange_close(visit->exchange);
  free(visit);
}

static void open_visit(struct service *service, const struct route *route, struct http_call *call) {
  struct visit *visit = NEW(struct visit, 1);
  struct bytes body = http_call_take_body(call);
  visit->call = call;
  http_call_watch(call, (struct http_watcher){on_ready, on_close, visit});
  visit->exchange =
      exchange_open(service, route, &body, (struct outlet){wake, is_busy, stream, answer, visit});
}

static bool is_key(const char *given, const char *key) {
  return given && strlen(given) == strlen(key) && CRYPTO_memcmp(given, key, strlen(key)) == 0;
}

static bool is_authorized(const struct http_port *port, const struct http_call *call) {
  const char *scheme = "Bearer ", *header = http_call_header(call, "Authorization");
  bool has_bearer = header && strncasecmp(header, scheme, strlen(scheme)) == 0;
  return !port->key || (has_bearer && is_key(header + strlen(scheme), port->key)) ||
         is_key(http_call_header(call, "X-Api-Key"), port->key);
}

// A model's name may have slashes, which clients escape or not.
static const struct route *find_route(const struct service *service, const char *path) {
  size_t prefix_bytes = strlen(OPENAI_MODEL.path), size;
  if (strncmp(path, OPENAI_MODEL.path, prefix_bytes) != 0) return routes_find(path);
  char *name = evhttp_uridecode(path + prefix_bytes, false, &size);
  bool exists = !service || (name && size == strlen(name) && !strcmp(name, service->model_name));
  free(name);
  return exists ? &OPENAI_MODEL : NULL;
}

static void refuse(struct http_call *call, const struct route *route, enum status status,
                   const char *why) {
  struct failure failure = {status, status == STATUS_UNAUTHORIZED ? "invalid_api_key" : NULL, why};
  struct bytes body = {0};
  (route ? route->dialect->write_error : openai_write_error)(&failure, &body);
  if (status == STATUS_BAD_METHOD) http_call_add_header(call, "Allow", route->method);
  send_json(call, status, &body);
}

static void on_call(void *context, struct http_call *call) {
  const struct http_port *port = context;
  struct service *service = port->service;
  const char *path = http_call_path(call);
  const struct route *route = find_route(service, path);
  bool is_probe = strcmp(path, "/health") == 0 || strcmp(path, "/ready") == 0;
  if (!is_probe && !is_authorized(port, call))
    refuse(call, route, STATUS_UNAUTHORIZED, "send the right key as `Authorization: Bearer KEY`");
  else if (is_probe || strcmp(path, "/metrics") == 0)
    pages_answer(call, service && !roster_is_draining(service->roster), service);
  else if (!route)
    refuse(call, route, STATUS_NOT_FOUND, "there is no such route or model; try /v1/models");
  else if (strcmp(http_call_method(call), route->method) != 0)
    refuse(call, route, STATUS_BAD_METHOD, "the route does not take this method");
  else if (!service)
    refuse(call, route, STATUS_UNAVAILABLE, "the group is starting");
  else
    open_visit(service, route, call);
}

struct http_port *http_port_open(const char *address, const char *key, struct rpc_tls tls,
                                 struct error *error) {
  struct http_port *port = NEW(struct http_port, 1);
  port->key = key;
  struct http_options options = {.tls = tls,
                                 .max_connections = MAX_CONNECTIONS,
                                 .max_body_bytes = MAX_BODY_BYTES,
                                 .max_transit_bytes = MAX_TRANSIT_BYTES,
                                 .on_call = on_call,
                                 .context = port};
  port->server = http_server_open(address, options, error);
  if (!port->server) {
    free(port);
    return NULL;
  }
  log_info("the OpenAI API is at %s://%s/v1", tls.is_on ? "https" : "http",
           http_server_address(port->server));
  return port;
}

const char *http_port_address(const struct http_port *port) {
  return http_server_address(port->server);
}

void http_port_serve(struct http_port *port, struct service *service) {
  if (port) port->service = service;
}

void http_port_drain(struct http_port *port) {
  if (port) http_server_drain(port->server);
}

void http_port_await_open_calls(struct http_port *port, double deadline_s) {
  if (port) http_server_await_open_calls(port->server, deadline_s);
}

void http_port_close(struct http_port *port) {
  if (!port) return;
  http_server_await_open_calls(port->server, clock_now_s() + ROSTER_LAST_WORDS_S);
  http_server_close(port->server);
  free(port);
}
