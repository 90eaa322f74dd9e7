// Servers, channels and calls over gRPC's C core, with protobuf-c messages.
//
// Each server and channel polls on threads of its own, which run its handlers. The handlers of one
// call never run at the same time. Any thread may send on, finish or wake a call.
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <string.h>

#include "worker/base/error.h"

// The gRPC status codes that we give or act on.
enum rpc_code {
  RPC_OK = 0,
  RPC_CANCELLED = 1,
  RPC_INVALID_ARGUMENT = 3,
  RPC_NOT_FOUND = 5,
  RPC_RESOURCE_EXHAUSTED = 8,
  RPC_FAILED_PRECONDITION = 9,
  RPC_UNIMPLEMENTED = 12,
  RPC_INTERNAL = 13,
  RPC_UNAVAILABLE = 14,
  RPC_UNAUTHENTICATED = 16,
};

struct rpc_call;
struct rpc_server;
struct rpc_channel;

struct rpc_method {
  const char *path; // "/package.Service/Method"
  const ProtobufCMessageDescriptor *incoming;
  // With neither, a client sends exactly one message.
  bool streams_requests; // For as long as the call lasts.
  bool takes_turns; // The next is read once the answer has left, and the call ends with the last.

  // The handler owns `message`, and frees it with rpc_message_free.
  void (*on_message)(void *context, struct rpc_call *call, void *message);
  // Optional. After a wake, and whenever all that was sent has left.
  void (*on_ready)(void *context, struct rpc_call *call);
  // Optional. The call's last handler. A server learns only RPC_OK or RPC_CANCELLED.
  void (*on_close)(void *context, struct rpc_call *call, enum rpc_code code, const char *why);
};

// An on_close for a context that is one allocation.
void rpc_free_context(void *context, struct rpc_call *call, enum rpc_code code, const char *why);

struct rpc_service {
  const struct rpc_method *methods;
  size_t method_count;
  void *context;                       // What calls start with.
  void (*free_context)(void *context); // Optional. Runs when the server is freed.
  // It answers before the server is started too, no drain waits for it, and its calls are woken
  // when rpc_server_is_serving changes.
  bool is_standing;
  bool needs_no_secret;
};

// The files are PEM.
struct rpc_tls {
  bool is_on;
  // A server's chain; or those that a client trusts, with NULL for the system's.
  const char *certificate_path;
  const char *key_path; // A server's.
  bool is_pinned;       // The client has the server's own chain, and expects the name in it.
};

struct rpc_options {
  int thread_count;
  int max_message_bytes; // Of those that arrive.
  double peer_timeout_s; // A peer that is silent for this long is lost.
  const char *secret;    // Sent or required as `authorization: Bearer SECRET`; NULL for none.
  struct rpc_tls tls;

  // A server's limits. Past the last two, calls get RPC_RESOURCE_EXHAUSTED.
  int max_connections;
  int max_calls;
  // Of requests on their way in, and again of answers on their way out. 0 trusts the peers.
  size_t max_transit_bytes;
};

enum { RPC_MAX_PORT = 65535 };

// Refuses all but HOST:PORT. gRPC would take a missing port for 443, and a URL for a host's name.
bool rpc_check_address(const char *address, struct error *error);

// Binds HOST:PORT, and answers RPC_UNAVAILABLE until it is started. Returns NULL on error.
struct rpc_server *rpc_server_bind(const char *address, struct rpc_options options,
                                   struct error *error);
// HOST:PORT, with the port that was picked for 0.
const char *rpc_server_address(const struct rpc_server *server);
// Allows this many more open calls, for a service that has a bound of its own on them.
void rpc_server_make_room(struct rpc_server *server, int call_count);
void rpc_server_add(struct rpc_server *server, struct rpc_service service);
// Adds a last service, and starts to answer. Calls of other methods get RPC_UNIMPLEMENTED.
void rpc_server_start(struct rpc_server *server, const struct rpc_method *methods,
                      size_t method_count, void *context);
// From the start until a drain or a refusal.
bool rpc_server_is_serving(const struct rpc_server *server);
// Goes on answering, but no longer counts as serving.
void rpc_server_drain(struct rpc_server *server);
// Finishes every open and future call with this status, and waits briefly for it to go out.
void rpc_server_refuse_all(struct rpc_server *server, enum rpc_code code, const char *why);
// Waits until the calls that are open now have been written out and released, or until the
// deadline.
void rpc_server_await_open_calls(struct rpc_server *server, double deadline_s);
// Ends every connection, and waits for the clients that may still be reading a stream or a large
// answer, or until the deadline. Nothing can be sent after it.
void rpc_server_hang_up(struct rpc_server *server, double deadline_s);
// Cancels what is still open, and waits until every call has been released.
void rpc_server_free(struct rpc_server *server);

// Connects on the first call, never through a proxy. Returns NULL on error.
struct rpc_channel *rpc_channel_open(const char *address, struct rpc_options options,
                                     struct error *error);
// Starts a call with its first message, and holds it for the caller. The timeout may be INFINITY.
struct rpc_call *rpc_channel_call(struct rpc_channel *channel, const struct rpc_method *method,
                                  void *context, const void *message, double timeout_s);
// Cancels what is still open, and waits until every call has been released.
void rpc_channel_free(struct rpc_channel *channel);

// For a handler: has the rest of the call handled by `method`, with `context`.
void rpc_call_hand_over(struct rpc_call *call, const struct rpc_method *method, void *context);

// A call may be used outside its handlers only before on_close returns, or while it is held.
void rpc_call_hold(struct rpc_call *call);
void rpc_call_release(struct rpc_call *call);

// Packs and queues a protobuf-c message. It is dropped if the call has ended.
void rpc_call_send(struct rpc_call *call, const void *message);
// The same for several calls, with one packing.
void rpc_call_send_to_all(struct rpc_call *const *calls, size_t count, const void *message);
bool rpc_call_is_sending(struct rpc_call *call);
// Ends a server's call, after what is queued. Only the first counts.
void rpc_call_finish(struct rpc_call *call, enum rpc_code code, const char *format, ...)
    PRINTF_LIKE(3);
// Sends the last message, and finishes with RPC_OK. See max_transit_bytes for the exception.
void rpc_call_answer(struct rpc_call *call, const void *message);
// Has on_ready run soon.
void rpc_call_wake(struct rpc_call *call);

void rpc_message_free(void *message);

// Fields of type `string` are built as bytes.
static inline ProtobufCBinaryData rpc_bytes(const void *data, size_t size) {
  return (ProtobufCBinaryData){.len = size, .data = (uint8_t *)data};
}

static inline ProtobufCBinaryData rpc_text(const char *text) {
  return rpc_bytes(text, strlen(text));
}

static inline bool rpc_text_is(ProtobufCBinaryData field, const char *text) {
  return field.len == strlen(text) && (!field.len || memcmp(field.data, text, field.len) == 0);
}

// The arguments of "%.*s" for such a field.
#define RPC_TEXT_ARGUMENTS(field) (int)(field).len, (field).len ? (const char *)(field).data : ""
