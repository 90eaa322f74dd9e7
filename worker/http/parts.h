// Private to this package: what the server, its connections and their calls know of each other.
#pragma once

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "worker/http/server.h"

enum { MAX_HEADER_BYTES = 32 << 10 };

// Longer than the minute for which load balancers keep an idle connection.
enum { IDLE_TIMEOUT_S = 75 };

// For a client that sends part of a request, reads nothing of a reply, or whose host has vanished.
enum { CLIENT_TIMEOUT_S = 120 };

struct http_call {
  struct connection *connection;
  struct evhttp_request *request;
  struct http_watcher watcher;
  bool is_streaming;

  // Guarded by the server's lock.
  bool is_awaited, is_woken;
  TAILQ_ENTRY(http_call) in_woken;
};

struct connection {
  struct http_server *server;
  struct bufferevent *socket; // Held, so that it can outlast `http`.
  struct evhttp_connection *http;
  LIST_ENTRY(connection) in_server;
  struct event *chore; // Runs once evhttp is done with the connection for the moment.
  struct event *timer;
  size_t transit_bytes;   // Of the request that is arriving.
  int refusal;            // The status with which it is being ended, or 0.
  struct http_call *call; // NULL between calls.
};

struct http_server {
  struct http_options options;
  char *address;
  SSL_CTX *tls; // Or NULL.
  struct event_base *events;
  struct evhttp *http;
  struct event *bell; // Reads an eventfd, by which other threads get this one's attention.
  pthread_t thread;

  LIST_HEAD(, connection) connections;
  struct ARRAY_OF(struct connection *) by_descriptor;
  size_t transit_bytes;

  atomic_bool is_draining, is_stopping;

  pthread_mutex_t lock; // Guards the rest.
  pthread_cond_t call_closed;
  TAILQ_HEAD(, http_call) woken;
  size_t woken_count, awaited_count;
};

// evhttp's callback for a connection that it has accepted.
struct bufferevent *connection_accept(struct event_base *events, void *context);
void connection_close(struct connection *connection);
// Turns from reading a request to answering it. Returns NULL if it is being refused instead.
struct connection *connection_begin_call(struct http_server *server,
                                         struct evhttp_request *request);
void connection_end_call(struct connection *connection);

// evhttp's callback for a whole request.
void call_open(struct evhttp_request *request, void *context);
void call_close(struct http_call *call);
// Runs on_ready of the calls that have been woken so far.
void calls_attend(struct http_server *server);
