// Listening, and routing each call to its method.
#include <math.h>
#include <openssl/crypto.h>
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/rpc/inflow.h"
#include "worker/rpc/transport.h"

static const double REFUSAL_WAIT_S = 0.5;

enum phase { PHASE_STARTING, PHASE_SERVING, PHASE_DRAINING, PHASE_REFUSING };

struct rpc_server {
  struct rpc_event on_accepted; // First, so that its handler finds the server.
  struct rpc_poller poller;
  grpc_server *grpc;
  char *address;
  grpc_call_details details; // Of the call being accepted.

  // Guarded by the poller's lock.
  struct ARRAY_OF(struct rpc_service) services;
  int max_calls;
  _Atomic enum phase phase; // Handlers read it without the lock.
  enum rpc_code refusal_code;
  char refusal[ERROR_MESSAGE_BYTES];
  bool has_shut_down;
  struct rpc_event on_shut_down;
};

bool rpc_check_address(const char *address, struct error *error) {
  const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : "";
  bool has_host = colon != address && !strchr(address, '/');
  bool has_port =
      *port && strspn(port, "0123456789") == strlen(port) && strtol(port, NULL, 10) <= RPC_MAX_PORT;
  return (has_host && has_port) ||
         error_input(error, "'%s' is not HOST:PORT, such as 127.0.0.1:50051 or [::1]:50051",
                     address);
}

static bool is_authorized(const struct rpc_call *call) {
  const char *expected = call->poller->authorization;
  if (!expected) return true;
  for (size_t i = 0; i < call->headers.count; i++) {
    const grpc_metadata *header = &call->headers.metadata[i];
    if (grpc_slice_str_cmp(header->key, "authorization") == 0 &&
        GRPC_SLICE_LENGTH(header->value) == strlen(expected) &&
        CRYPTO_memcmp(GRPC_SLICE_START_PTR(header->value), expected, strlen(expected)) == 0)
      return true;
  }
  return false;
}

// The event takes over the new call's one holder.
static void accept_next(struct rpc_server *server) {
  struct rpc_call *call = rpc_call_create(&server->poller);
  grpc_completion_queue *queue = server->poller.queue;
  server->on_accepted.call = call;
  grpc_call_details_init(&server->details);
  ASSERT(grpc_server_request_call(server->grpc, &call->grpc, &server->details, &call->headers,
                                  queue, queue, &server->on_accepted) == GRPC_CALL_OK);
}

// The method that the call being accepted names, if there is one, and its service.
static const struct rpc_method *find_method(const struct rpc_server *server,
                                            struct rpc_service *owner) {
  for (size_t i = 0; i < server->services.count; i++) {
    struct rpc_service service = server->services.items[i];
    for (size_t j = 0; j < service.method_count; j++) {
      if (grpc_slice_str_cmp(server->details.method, service.methods[j].path) != 0) continue;
      *owner = service;
      return &service.methods[j];
    }
  }
  return NULL;
}

static void route(struct rpc_server *server, struct rpc_call *call) {
  pthread_mutex_lock(&server->poller.lock);
  struct rpc_service service = {0};
  const struct rpc_method *method = find_method(server, &service);
  bool authorized = service.needs_no_secret || is_authorized(call);
  bool too_early = server->phase == PHASE_STARTING && !service.is_standing;
  bool refused = server->phase == PHASE_REFUSING;
  bool is_full = server->poller.call_count > server->max_calls;
  bool is_taken = authorized && !too_early && !refused && !is_full;
  call->is_routed = true;
  call->is_standing = service.is_standing;
  rpc_call_start(call, is_taken ? method : NULL, service.context);
  if (!authorized)
    rpc_call_finish(call, RPC_UNAUTHENTICATED, "send the right key as `authorization: Bearer KEY`");
  else if (too_early)
    rpc_call_finish(call, RPC_UNAVAILABLE, "the group is starting");
  else if (refused)
    rpc_call_finish(call, server->refusal_code, "%s", server->refusal);
  else if (is_full)
    rpc_call_finish(call, RPC_RESOURCE_EXHAUSTED, "%d calls are open; try again later",
                    server->max_calls);
  else if (!method)
    rpc_call_finish(call, RPC_UNIMPLEMENTED, "there is no such method");
  pthread_mutex_unlock(&server->poller.lock);
}

static void handle_accepted(struct rpc_event *event, bool succeeded) {
  struct rpc_server *server = (struct rpc_server *)event;
  if (succeeded) route(server, event->call);
  grpc_call_details_destroy(&server->details);
  if (succeeded) accept_next(server);
}

struct rpc_server *rpc_server_bind(const char *address, struct rpc_options options,
                                   struct error *error) {
  if (!rpc_check_address(address, error)) return NULL;
  struct rpc_server *server = NEW(struct rpc_server, 1);
  rpc_poller_start(&server->poller, options);
  grpc_arg storage[TRANSPORT_MAX_ARGUMENTS];
  grpc_channel_args arguments = transport_arguments(&options, storage);
  server->grpc = grpc_server_create(&arguments, NULL);
  grpc_server_register_completion_queue(server->grpc, server->poller.queue, NULL);
  int port = transport_add_port(server->grpc, address, options.tls, error);
  if (port == 0) {
    rpc_server_free(server);
    return NULL;
  }
  server->address = string_format("%.*s:%d", (int)(strrchr(address, ':') - address), address, port);
  server->poller.gate = gate_open(port, options.max_connections);
  server->max_calls = options.max_calls;
  if (options.max_transit_bytes)
    server->poller.inflow = inflow_start(server->poller.gate, &options);
  server->on_accepted.handle = handle_accepted;
  grpc_server_start(server->grpc);
  accept_next(server);
  return server;
}

const char *rpc_server_address(const struct rpc_server *server) {
  return server->address;
}

void rpc_server_make_room(struct rpc_server *server, int call_count) {
  pthread_mutex_lock(&server->poller.lock);
  server->max_calls += call_count;
  pthread_mutex_unlock(&server->poller.lock);
}

void rpc_server_add(struct rpc_server *server, struct rpc_service service) {
  pthread_mutex_lock(&server->poller.lock);
  array_push(&server->services, service);
  pthread_mutex_unlock(&server->poller.lock);
}

static void advance(struct rpc_server *server, enum phase phase) {
  pthread_mutex_lock(&server->poller.lock);
  if (phase > server->phase) server->phase = phase;
  FOR_CALLS(call, &server->poller) {
    if (call->is_standing) rpc_call_wake(call);
  }
  pthread_mutex_unlock(&server->poller.lock);
}

void rpc_server_start(struct rpc_server *server, const struct rpc_method *methods,
                      size_t method_count, void *context) {
  rpc_server_add(server, (struct rpc_service){
                             .methods = methods, .method_count = method_count, .context = context});
  advance(server, PHASE_SERVING);
}

bool rpc_server_is_serving(const struct rpc_server *server) {
  return server->phase == PHASE_SERVING;
}

void rpc_server_drain(struct rpc_server *server) {
  advance(server, PHASE_DRAINING);
}

// gRPC reports a call's end before it has written the status, but holds the call until then.
static bool has_awaited_call(struct rpc_poller *poller) {
  FOR_CALLS(call, poller) {
    if (call->is_awaited) return true;
  }
  return false;
}

void rpc_server_await_open_calls(struct rpc_server *server, double deadline_s) {
  struct rpc_poller *poller = &server->poller;
  pthread_mutex_lock(&poller->lock);
  FOR_CALLS(call, poller) {
    call->is_awaited = call->is_routed && (!call->is_standing || server->phase == PHASE_REFUSING);
  }
  while (has_awaited_call(poller) && clock_wait_until(&poller->changed, &poller->lock, deadline_s))
    continue;
  pthread_mutex_unlock(&poller->lock);
}

void rpc_server_refuse_all(struct rpc_server *server, enum rpc_code code, const char *why) {
  struct rpc_poller *poller = &server->poller;
  pthread_mutex_lock(&poller->lock);
  server->phase = PHASE_REFUSING;
  server->refusal_code = code;
  snprintf(server->refusal, sizeof server->refusal, "%s", why);
  FOR_CALLS(call, poller) rpc_call_finish(call, code, "%s", why);
  pthread_mutex_unlock(&poller->lock);
  rpc_server_await_open_calls(server, clock_now_s() + REFUSAL_WAIT_S);
}

void rpc_server_hang_up(struct rpc_server *server, double deadline_s) {
  gate_close(server->poller.gate, fmax(deadline_s, clock_now_s() + REFUSAL_WAIT_S));
}

static void handle_shut_down(struct rpc_event *event, bool succeeded) {
  (void)succeeded;
  struct rpc_server *server =
      (struct rpc_server *)((char *)event - offsetof(struct rpc_server, on_shut_down));
  pthread_mutex_lock(&server->poller.lock);
  server->has_shut_down = true;
  pthread_cond_broadcast(&server->poller.changed);
  pthread_mutex_unlock(&server->poller.lock);
}

void rpc_server_free(struct rpc_server *server) {
  struct rpc_poller *poller = &server->poller;
  server->on_shut_down.handle = handle_shut_down;
  grpc_server_shutdown_and_notify(server->grpc, poller->queue, &server->on_shut_down);
  grpc_server_cancel_all_calls(server->grpc);
  pthread_mutex_lock(&poller->lock);
  while (!server->has_shut_down || !LIST_EMPTY(&poller->calls))
    pthread_cond_wait(&poller->changed, &poller->lock);
  pthread_mutex_unlock(&poller->lock);
  if (poller->inflow) inflow_stop(poller->inflow);
  grpc_server_destroy(server->grpc);
  rpc_poller_stop(poller);
  for (size_t i = 0; i < server->services.count; i++) {
    struct rpc_service service = server->services.items[i];
    if (service.free_context) service.free_context(service.context);
  }
  array_free(&server->services);
  free(server->address);
  free(server);
}
