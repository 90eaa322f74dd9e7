// Private to this package: a completion queue with its threads, and the calls that live on it.
#pragma once

#include <grpc/grpc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "worker/base/array.h"
#include "worker/rpc/rpc.h"

// The tag of an operation. While it is pending it holds its call, if it has one.
struct rpc_event {
  void (*handle)(struct rpc_event *event, bool succeeded);
  struct rpc_call *call;
};

struct rpc_poller {
  struct rpc_options options;
  char *authorization; // The header's value, or NULL.
  grpc_completion_queue *queue;
  pthread_t *threads;
  struct gate *gate;     // A server's.
  struct inflow *inflow; // NULL without max_transit_bytes.
  atomic_size_t unsent_bytes;

  pthread_mutex_t lock; // Taken before any call's.
  pthread_cond_t changed;
  LIST_HEAD(, rpc_call) calls;
  int call_count;
};

// With the poller's lock held.
#define FOR_CALLS(call, poller)                                                                    \
  for (struct rpc_call *call = LIST_FIRST(&(poller)->calls); call;                                 \
       call = LIST_NEXT(call, in_poller))

struct rpc_outgoing {
  grpc_byte_buffer *buffer;
  size_t bytes; // gRPC empties the buffer as it sends it.
};

struct rpc_call {
  struct rpc_poller *poller;
  LIST_ENTRY(rpc_call) in_poller;
  bool is_routed, is_standing, is_awaited; // Guarded by the poller's lock.
  atomic_int holders;
  grpc_call *grpc;
  bool is_client;
  grpc_metadata secret_header;
  struct {
    TAILQ_ENTRY(rpc_call) in_inflow;
    bool is_awaited;
    uint64_t after_bytes; // What the port had received when the wait began.
    size_t queued_bytes;  // Of its message, while that waits for its turn.
  } arrival;

  pthread_mutex_t handler_lock; // Held around handlers, and guards this block.
  const struct rpc_method *method;
  void *context;
  bool receiving, has_status;
  grpc_byte_buffer *received;
  grpc_metadata_array headers, trailers;
  grpc_status_code peer_code;
  grpc_slice peer_details;
  int was_cancelled;

  pthread_mutex_t lock; // Never held around a handler. Guards this block and starting operations.
  bool open;            // From when it is started until its status is known.
  bool sent_headers, sending, waking, finishing, finished;
  bool has_long_answer;                        // A stream, or one large message.
  struct ARRAY_OF(struct rpc_outgoing) outbox; // The first is on its way while `sending`.
  enum rpc_code code;
  char why[ERROR_MESSAGE_BYTES];

  struct rpc_event on_headers, on_received, on_turn, on_sent, on_finished, on_woken, on_status;
};

// A clock_now_s time, or INFINITY, as gRPC wants it.
gpr_timespec rpc_deadline(double deadline_s);

void rpc_poller_start(struct rpc_poller *poller, struct rpc_options options);
// Waits until every call has been released.
void rpc_poller_stop(struct rpc_poller *poller);

// A call with one holder and no gRPC call yet.
struct rpc_call *rpc_call_create(struct rpc_poller *poller);

// Sets a call with its gRPC call going. Without a method, it receives nothing.
void rpc_call_start(struct rpc_call *call, const struct rpc_method *method, void *context);

grpc_byte_buffer *rpc_message_pack(const void *message);
// Whether it may take long to unpack, and much memory.
bool rpc_message_may_be_large(grpc_byte_buffer *buffer);
// Returns NULL for bytes that are no such message, or that would swell greatly in memory; and for
// those that inflate to more than `max_bytes`, when it also sets `is_too_large`.
void *rpc_message_unpack(const ProtobufCMessageDescriptor *descriptor, grpc_byte_buffer *buffer,
                         size_t max_bytes, bool *is_too_large);
