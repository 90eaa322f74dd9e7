// One request, from when it is whole until its reply has left.
#include <event2/http.h>
#include <event2/http_struct.h>
#include <sys/eventfd.h>

#include "worker/http/parts.h"

static void on_complete(struct evhttp_request *request, void *context) {
  (void)request;
  struct connection *connection = context;
  call_close(connection->call);
  connection_end_call(connection);
}

void call_open(struct evhttp_request *request, void *context) {
  struct http_server *server = context;
  struct connection *connection = connection_begin_call(server, request);
  if (!connection) return;
  struct http_call *call = connection->call = NEW(struct http_call, 1);
  *call = (struct http_call){.connection = connection, .request = request};
  pthread_mutex_lock(&server->lock);
  call->is_awaited = !server->is_draining;
  server->awaited_count += call->is_awaited;
  pthread_mutex_unlock(&server->lock);
  evhttp_request_set_on_complete_cb(request, on_complete, connection);
  server->options.on_call(server->options.context, call);
}

// With the server's lock held.
static void forget_wake(struct http_server *server, struct http_call *call) {
  if (!call->is_woken) return;
  TAILQ_REMOVE(&server->woken, call, in_woken);
  server->woken_count--;
  call->is_woken = false;
}

void call_close(struct http_call *call) {
  struct http_server *server = call->connection->server;
  if (call->watcher.on_close) call->watcher.on_close(call->watcher.context);
  pthread_mutex_lock(&server->lock);
  forget_wake(server, call);
  server->awaited_count -= call->is_awaited;
  if (!server->awaited_count) pthread_cond_broadcast(&server->call_closed);
  pthread_mutex_unlock(&server->lock);
  // evhttp leaves us an unfinished request whose client has gone.
  if (!evhttp_request_get_connection(call->request)) evhttp_request_free(call->request);
  call->connection->call = NULL;
  free(call);
}

void http_call_wake(struct http_call *call) {
  struct http_server *server = call->connection->server;
  pthread_mutex_lock(&server->lock);
  bool is_first = server->woken_count == 0;
  if (!call->is_woken) {
    TAILQ_INSERT_TAIL(&server->woken, call, in_woken);
    server->woken_count++;
    call->is_woken = true;
  }
  pthread_mutex_unlock(&server->lock);
  if (is_first) eventfd_write(event_get_fd(server->bell), 1);
}

// Those that are woken meanwhile wait for the next round, so that the sockets get their turn.
void calls_attend(struct http_server *server) {
  pthread_mutex_lock(&server->lock);
  for (size_t left = server->woken_count; left > 0; left--) {
    struct http_call *call = TAILQ_FIRST(&server->woken);
    forget_wake(server, call);
    pthread_mutex_unlock(&server->lock);
    call->watcher.on_ready(call->watcher.context);
    pthread_mutex_lock(&server->lock);
  }
  bool has_more = server->woken_count > 0;
  pthread_mutex_unlock(&server->lock);
  if (has_more) eventfd_write(event_get_fd(server->bell), 1);
}

const char *http_call_method(const struct http_call *call) {
  enum evhttp_cmd_type method = evhttp_request_get_command(call->request);
  if (method == EVHTTP_REQ_GET || method == EVHTTP_REQ_HEAD) return "GET";
  return method == EVHTTP_REQ_POST ? "POST" : "other";
}

const char *http_call_path(const struct http_call *call) {
  const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(call->request));
  return path ? path : "";
}

const char *http_call_header(const struct http_call *call, const char *name) {
  return evhttp_find_header(evhttp_request_get_input_headers(call->request), name);
}

struct bytes http_call_take_body(struct http_call *call) {
  struct evbuffer *input = evhttp_request_get_input_buffer(call->request);
  struct bytes body = {0};
  size_t size = evbuffer_get_length(input);
  array_reserve(&body, size);
  evbuffer_remove(input, body.items, size);
  body.count = size;
  return body;
}

void http_call_watch(struct http_call *call, struct http_watcher watcher) {
  call->watcher = watcher;
}

bool http_call_is_sending(const struct http_call *call) {
  return evbuffer_get_length(bufferevent_get_output(call->connection->socket)) > 0;
}

void http_call_add_header(struct http_call *call, const char *name, const char *value) {
  evhttp_add_header(evhttp_request_get_output_headers(call->request), name, value);
}

static void free_piece(const void *start, size_t size, void *items) {
  (void)start, (void)size;
  free(items);
}

static struct evbuffer *take_piece(struct http_call *call, struct bytes *piece) {
  struct evbuffer *output = evhttp_request_get_output_buffer(call->request);
  if (!piece->count || evhttp_request_get_command(call->request) == EVHTTP_REQ_HEAD)
    free(piece->items);
  else if (evbuffer_add_reference(output, piece->items, piece->count, free_piece, piece->items))
    fatal("out of host memory for an HTTP reply");
  *piece = (struct bytes){0};
  return output;
}

static void close_if_draining(struct http_call *call) {
  if (call->connection->server->is_draining) http_call_add_header(call, "Connection", "close");
}

static void on_sent(struct evhttp_connection *http, void *context) {
  (void)http;
  const struct http_call *call = context;
  call->watcher.on_ready(call->watcher.context);
}

void http_call_stream(struct http_call *call, struct bytes *piece, bool is_last) {
  ASSERT(piece->count); // Or evhttp could close the call before it returns.
  struct evhttp_request *request = call->request;
  if (!call->is_streaming) {
    // HTTP/1.0 has no chunks. To keep such a connection alive, evhttp would announce no body.
    if (request->minor == 0)
      while (evhttp_remove_header(request->input_headers, "Connection") == 0) continue;
    close_if_draining(call);
    evhttp_send_reply_start(request, HTTP_OK, NULL);
    call->is_streaming = true;
  }
  evhttp_send_reply_chunk_with_cb(request, take_piece(call, piece), on_sent, call);
  if (is_last) evhttp_send_reply_end(request);
}

void http_call_answer(struct http_call *call, int status, struct bytes *body) {
  close_if_draining(call);
  take_piece(call, body);
  evhttp_send_reply(call->request, status, NULL, NULL);
}
