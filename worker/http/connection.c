// evhttp 2.1 shows nothing of a request until it is whole, and refuses one in HTML, with a reset
// that can overtake the page. So this watches each connection's buffers: the input to bound what is
// on its way, and the output to put its own refusal in the place of evhttp's.
#include <event2/bufferevent_ssl.h>
#include <poll.h>

#include "worker/base/numbers.h"
#include "worker/http/parts.h"

enum { STATUS_TIMEOUT = 408, STATUS_TOO_MANY = 429 };

// What is read of a client's next requests during a call.
enum { READ_AHEAD_BYTES = 4 << 10 };
static const struct timeval LOOK_PERIOD = {.tv_usec = 50000};

// Most clients read no reply until they have sent all of their request.
static const struct timeval LINGER = {.tv_sec = 30};
static const struct timeval IDLE = {.tv_sec = IDLE_TIMEOUT_S};
static const struct timeval PATIENCE = {.tv_sec = CLIENT_TIMEOUT_S};

static void set_transit(struct connection *connection, size_t bytes) {
  connection->server->transit_bytes += bytes - connection->transit_bytes;
  connection->transit_bytes = bytes;
}

static void destroy(struct connection *connection) {
  if (connection->call) call_close(connection->call);
  set_transit(connection, 0);
  LIST_REMOVE(connection, in_server);
  event_free(connection->chore);
  event_free(connection->timer);
  bufferevent_disable(connection->socket, EV_READ | EV_WRITE);
  bufferevent_setcb(connection->socket, NULL, NULL, NULL, NULL);
  bufferevent_decref(connection->socket);
  free(connection);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context);
static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change,
                      void *context);

static void stop_watching(struct connection *connection) {
  evbuffer_remove_cb(bufferevent_get_input(connection->socket), on_input, connection);
  evbuffer_remove_cb(bufferevent_get_output(connection->socket), on_output, connection);
}

static void on_http_close(struct evhttp_connection *http, void *connection) {
  (void)http;
  stop_watching(connection);
  destroy(connection);
}

// Frees what evhttp holds of a request, and shuts the socket for writing.
static void leave_http(struct connection *connection) {
  stop_watching(connection);
  if (!connection->http) return;
  evhttp_connection_set_closecb(connection->http, NULL, NULL);
  evhttp_connection_free(connection->http);
  connection->http = NULL;
}

void connection_close(struct connection *connection) {
  if (connection->call) call_close(connection->call);
  leave_http(connection);
  destroy(connection);
}

// evhttp may call it too, with a context of its own.
static void drop_input(struct bufferevent *socket, void *unused) {
  (void)unused;
  evbuffer_drain(bufferevent_get_input(socket), SIZE_MAX);
}

static void on_hang_up(struct bufferevent *socket, short what, void *connection) {
  (void)socket, (void)what;
  connection_close(connection);
}

static void on_refusal_sent(struct bufferevent *socket, void *connection) {
  leave_http(connection);
  bufferevent_setcb(socket, drop_input, NULL, on_hang_up, connection);
}

static char *explain(const struct http_options *options, int status) {
  switch (status) {
  case HTTP_ENTITYTOOLARGE:
    return string_format("the body is over the limit of %zu bytes, or its chunks are malformed",
                         options->max_body_bytes);
  case STATUS_TIMEOUT:
    return string_format("the request has not arrived within %d s", CLIENT_TIMEOUT_S);
  case STATUS_TOO_MANY:
    return string_format("requests that are still arriving are at their limit of %zu MiB, and "
                         "this is the largest; try again later",
                         (size_t)(options->max_transit_bytes / MIB));
  default:
    return string_format("this is not an HTTP/1.1 request with at most %d bytes of headers",
                         MAX_HEADER_BYTES);
  }
}

// The route is not known, so the error has the members of OpenAI's and of Anthropic's.
static void write_refusal(struct evbuffer *output, const struct http_options *options, int status) {
  const char *type = status == HTTP_ENTITYTOOLARGE ? "request_too_large"
                     : status == STATUS_TOO_MANY   ? "rate_limit_error"
                                                   : "invalid_request_error";
  char *why = explain(options, status);
  char *body = string_format("{\"type\":\"error\",\"error\":{\"message\":\"%s\",\"type\":\"%s\","
                             "\"param\":null,\"code\":null}}",
                             why, type);
  evbuffer_add_printf(output,
                      "HTTP/1.1 %d Refused\r\nContent-Type: application/json\r\n"
                      "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                      status, strlen(body), body);
  free(body);
  free(why);
}

static void send_refusal(struct connection *connection) {
  struct bufferevent *socket = connection->socket;
  struct evbuffer *output = bufferevent_get_output(socket);
  stop_watching(connection);
  drop_input(socket, NULL);
  evbuffer_unfreeze(output, true);
  evbuffer_drain(output, SIZE_MAX);
  write_refusal(output, &connection->server->options, connection->refusal);
  bufferevent_setcb(socket, drop_input, on_refusal_sent, on_hang_up, connection);
  bufferevent_enable(socket, EV_READ | EV_WRITE);
  event_add(connection->timer, &LINGER);
}

// evhttp may be at work on the connection, so the rest is a chore. That runs before any write.
static void refuse(struct connection *connection, int status) {
  if (connection->refusal) return;
  connection->refusal = status;
  set_transit(connection, 0);
  event_active(connection->chore, 0, 0);
}

static struct connection *largest_in_transit(const struct http_server *server) {
  struct connection *largest = LIST_FIRST(&server->connections);
  for (struct connection *each = largest; each; each = LIST_NEXT(each, in_server))
    if (each->transit_bytes > largest->transit_bytes) largest = each;
  return largest;
}

static void count_input(struct connection *connection, size_t bytes) {
  struct http_server *server = connection->server;
  if (!bytes || connection->refusal) return;
  if (!connection->transit_bytes) event_add(connection->timer, &PATIENCE);
  set_transit(connection, connection->transit_bytes + bytes);
  // evhttp does not count the lines between chunks.
  if (connection->transit_bytes > 2 * (server->options.max_body_bytes + MAX_HEADER_BYTES))
    refuse(connection, HTTP_ENTITYTOOLARGE);
  while (server->transit_bytes > server->options.max_transit_bytes)
    refuse(largest_in_transit(server), STATUS_TOO_MANY);
}

// Where reading has stopped it cannot show that the client has left, so a timer looks instead.
// libevent's EV_CLOSED would miss a reset, and spin on it.
static void look_soon_if_full(struct connection *connection) {
  if (evbuffer_get_length(bufferevent_get_input(connection->socket)) >= READ_AHEAD_BYTES)
    event_add(connection->timer, &LOOK_PERIOD);
}

static bool has_left(const struct connection *connection) {
  struct pollfd socket = {.fd = bufferevent_getfd(connection->socket), .events = POLLRDHUP};
  return poll(&socket, 1, 0) > 0;
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context) {
  (void)input;
  struct connection *connection = context;
  if (connection->call)
    look_soon_if_full(connection);
  else
    count_input(connection, change->n_added);
}

// What is written between calls is a status line of evhttp's own.
static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change,
                      void *context) {
  struct connection *connection = context;
  if (!change->n_added || connection->call) return;
  struct evbuffer_ptr line;
  evbuffer_ptr_set(output, &line, change->orig_size, EVBUFFER_PTR_SET);
  if (evbuffer_search(output, " 100 ", strlen(" 100 "), &line).pos >= 0) return;
  bool is_large = evbuffer_search(output, " 413 ", strlen(" 413 "), &line).pos >= 0;
  refuse(connection, is_large ? HTTP_ENTITYTOOLARGE : HTTP_BADREQUEST);
}

// By now evhttp has made its connection, and that is the context of the socket's callbacks.
static void adopt(struct connection *connection) {
  struct http_server *server = connection->server;
  bufferevent_getcb(connection->socket, NULL, NULL, NULL, (void **)&connection->http);
  if (!connection->http) {
    destroy(connection);
    return;
  }
  size_t descriptor = (size_t)bufferevent_getfd(connection->socket);
  while (server->by_descriptor.count <= descriptor) array_push(&server->by_descriptor, NULL);
  server->by_descriptor.items[descriptor] = connection;
  evhttp_connection_set_closecb(connection->http, on_http_close, connection);
  evbuffer_add_cb(bufferevent_get_input(connection->socket), on_input, connection);
  evbuffer_add_cb(bufferevent_get_output(connection->socket), on_output, connection);
  bufferevent_set_timeouts(connection->socket, &IDLE, &PATIENCE);
}

static void on_chore(evutil_socket_t descriptor, short what, void *context) {
  (void)descriptor, (void)what;
  struct connection *connection = context;
  if (connection->refusal)
    send_refusal(connection);
  else
    adopt(connection);
}

static void on_timer(evutil_socket_t descriptor, short what, void *context) {
  (void)descriptor, (void)what;
  struct connection *connection = context;
  if (connection->refusal || (connection->call && has_left(connection)))
    connection_close(connection);
  else if (connection->call)
    look_soon_if_full(connection);
  else
    refuse(connection, STATUS_TIMEOUT);
}

struct bufferevent *connection_accept(struct event_base *events, void *context) {
  struct http_server *server = context;
  struct connection *connection = NEW(struct connection, 1);
  *connection = (struct connection){
      .server = server,
      .socket = server->tls ? bufferevent_openssl_socket_new(events, -1, SSL_new(server->tls),
                                                             BUFFEREVENT_SSL_ACCEPTING,
                                                             BEV_OPT_CLOSE_ON_FREE)
                            : bufferevent_socket_new(events, -1, BEV_OPT_CLOSE_ON_FREE),
      .chore = event_new(events, -1, 0, on_chore, connection),
      .timer = event_new(events, -1, 0, on_timer, connection)};
  if (!connection->socket || !connection->chore || !connection->timer)
    fatal("out of host memory for an HTTP connection");
  bufferevent_incref(connection->socket);
  LIST_INSERT_HEAD(&server->connections, connection, in_server);
  event_active(connection->chore, 0, 0);
  return connection->socket;
}

// Only reading shows that a client has left. But evhttp's read callback would take a pipelined
// request for a bug and exit, and its timeout would end a quiet stream.
struct connection *connection_begin_call(struct http_server *server,
                                         struct evhttp_request *request) {
  struct bufferevent *socket =
      evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
  struct connection *connection = server->by_descriptor.items[bufferevent_getfd(socket)];
  if (connection->refusal) return NULL;
  set_transit(connection, 0);
  event_del(connection->timer);
  bufferevent_data_cb on_written;
  bufferevent_event_cb on_event;
  bufferevent_getcb(socket, NULL, &on_written, &on_event, NULL);
  bufferevent_setcb(socket, NULL, on_written, on_event, connection->http);
  bufferevent_setwatermark(socket, EV_READ, 0, READ_AHEAD_BYTES);
  bufferevent_enable(socket, EV_READ);
  bufferevent_set_timeouts(socket, NULL, &PATIENCE); // An event that is off would keep its own.
  look_soon_if_full(connection);
  return connection;
}

void connection_end_call(struct connection *connection) {
  event_del(connection->timer);
  bufferevent_setwatermark(connection->socket, EV_READ, 0, 0);
  bufferevent_set_timeouts(connection->socket, &IDLE, &PATIENCE);
  count_input(connection, evbuffer_get_length(bufferevent_get_input(connection->socket)));
}
