// An HTTP/1.1 port on a thread of its own, with bounds on its connections, on each request, and on
// all the requests that are still arriving. It knows no routes.
#pragma once

#include "worker/base/array.h"
#include "worker/rpc/rpc.h"

// One request and its reply. Only http_call_wake may be used off the server's thread.
struct http_call;

struct http_options {
  struct rpc_tls tls;
  int max_connections;
  size_t max_body_bytes;
  size_t max_transit_bytes; // Of all requests that have partly arrived.
  // Gets each request once it is whole, and answers it at once or watches it.
  void (*on_call)(void *context, struct http_call *call);
  void *context;
};

struct http_server;

// Answers at once. Returns NULL on error.
struct http_server *http_server_open(const char *address, struct http_options options,
                                     struct error *error);
// Closes the calls that are still open.
void http_server_close(struct http_server *server);

// With the port that has been bound.
const char *http_server_address(const struct http_server *server);

// From now on each connection ends with its reply, and new calls are not waited for.
void http_server_drain(struct http_server *server);
void http_server_await_open_calls(struct http_server *server, double deadline_s);

// "GET", which stands for HEAD too, "POST" or "other".
const char *http_call_method(const struct http_call *call);
const char *http_call_path(const struct http_call *call);
// NULL if the request has none.
const char *http_call_header(const struct http_call *call, const char *name);
struct bytes http_call_take_body(struct http_call *call);

// Neither runs within a function of this header.
struct http_watcher {
  void (*on_ready)(void *context); // After a wake, and when all that was streamed has left.
  void (*on_close)(void *context); // The reply has left, or the client has. The call is gone.
  void *context;
};

void http_call_watch(struct http_call *call, struct http_watcher watcher);
// It is quick, and may be used until on_close returns.
void http_call_wake(struct http_call *call);
bool http_call_is_sending(const struct http_call *call);

// Before the reply starts.
void http_call_add_header(struct http_call *call, const char *name, const char *value);

// Sends a piece of a reply with status 200. Takes over `piece`, which is not empty.
void http_call_stream(struct http_call *call, struct bytes *piece, bool is_last);

// Sends a whole reply, and takes over `body`.
void http_call_answer(struct http_call *call, int status, struct bytes *body);
