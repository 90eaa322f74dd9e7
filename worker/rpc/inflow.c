// gRPC does not tell whose bytes it holds. But it cannot hold those that it has handed over as a
// message, nor those that came before the oldest waiting call began.
#include "worker/rpc/inflow.h"

#include <malloc.h>

#include "worker/base/numbers.h"
#include "worker/base/thread.h"

enum { GRPC_BLOCK_BYTES = 64 << 10 };

struct inflow {
  struct gate *gate;
  uint64_t max_bytes;
  char *refusal;
  pthread_t thread;
  atomic_bool stopping;

  pthread_mutex_t lock; // Guards the rest, and each call's `arrival`.
  TAILQ_HEAD(, rpc_call) waiting;
  uint64_t gone_bytes; // Of those received.
  bool is_turn_taken;
  TAILQ_HEAD(, rpc_call) queued; // For a turn.
  uint64_t queued_bytes;
};

// At most this much is held. With the lock held, as is the next.
static uint64_t settle(struct inflow *inflow) {
  const struct rpc_call *oldest = TAILQ_FIRST(&inflow->waiting);
  uint64_t received = gate_received_bytes(inflow->gate);
  uint64_t gone = MAX(inflow->gone_bytes, oldest ? oldest->arrival.after_bytes : received);
  inflow->gone_bytes = MIN(gone, received);
  return received - inflow->gone_bytes;
}

static void stop_waiting(struct inflow *inflow, struct rpc_call *call) {
  if (call->arrival.is_awaited) TAILQ_REMOVE(&inflow->waiting, call, arrival.in_inflow);
  call->arrival.is_awaited = false;
}

static void *enforce(void *argument) {
  struct inflow *inflow = argument;
  while (!inflow->stopping) {
    gate_await_bytes(inflow->gate);
    pthread_mutex_lock(&inflow->lock);
    // Queued messages take room too, but leave enough that small calls are not cancelled.
    uint64_t room_bytes = inflow->max_bytes - MIN(inflow->queued_bytes, inflow->max_bytes / 2);
    while (settle(inflow) > room_bytes) {
      struct rpc_call *oldest = TAILQ_FIRST(&inflow->waiting);
      stop_waiting(inflow, oldest);
      grpc_call_cancel_with_status(oldest->grpc, GRPC_STATUS_RESOURCE_EXHAUSTED, inflow->refusal,
                                   NULL);
    }
    pthread_mutex_unlock(&inflow->lock);
  }
  return NULL;
}

struct inflow *inflow_start(struct gate *gate, const struct rpc_options *options) {
  // gRPC reads into blocks, on any thread. Unless they go straight back to the system, each
  // thread's heap keeps the most that it has ever held, and the process holds thrice the bound.
  mallopt(M_MMAP_THRESHOLD, GRPC_BLOCK_BYTES);
  struct inflow *inflow = NEW(struct inflow, 1);
  *inflow = (struct inflow){
      .gate = gate,
      .max_bytes = options->max_transit_bytes,
      .refusal = string_format("the request is over %d MiB, or it is one of many that are arriving "
                               "at once, and are over %d MiB together",
                               (int)(options->max_message_bytes / MIB),
                               (int)(options->max_transit_bytes / MIB)),
      .lock = PTHREAD_MUTEX_INITIALIZER};
  TAILQ_INIT(&inflow->waiting);
  TAILQ_INIT(&inflow->queued);
  inflow->thread = thread_start(enforce, inflow);
  return inflow;
}

void inflow_stop(struct inflow *inflow) {
  inflow->stopping = true;
  gate_wake(inflow->gate);
  pthread_join(inflow->thread, NULL);
  free(inflow->refusal);
  free(inflow);
}

void inflow_enter(struct inflow *inflow, struct rpc_call *call) {
  pthread_mutex_lock(&inflow->lock);
  call->arrival.is_awaited = true;
  call->arrival.after_bytes = gate_received_bytes(inflow->gate);
  TAILQ_INSERT_TAIL(&inflow->waiting, call, arrival.in_inflow);
  pthread_mutex_unlock(&inflow->lock);
}

void inflow_leave(struct inflow *inflow, struct rpc_call *call, size_t bytes) {
  pthread_mutex_lock(&inflow->lock);
  settle(inflow);
  if (call->arrival.is_awaited) inflow->gone_bytes += bytes;
  stop_waiting(inflow, call);
  pthread_mutex_unlock(&inflow->lock);
}

enum inflow_turn inflow_ask_turn(struct inflow *inflow, struct rpc_call *call, size_t bytes) {
  enum inflow_turn turn = TURN_REFUSED;
  pthread_mutex_lock(&inflow->lock);
  if (!inflow->is_turn_taken) {
    turn = TURN_NOW;
    inflow->is_turn_taken = true;
  } else if (inflow->queued_bytes + bytes <= inflow->max_bytes) {
    turn = TURN_LATER;
    rpc_call_hold(call);
    inflow->queued_bytes += call->arrival.queued_bytes = bytes;
    TAILQ_INSERT_TAIL(&inflow->queued, call, arrival.in_inflow);
  }
  pthread_mutex_unlock(&inflow->lock);
  return turn;
}

struct rpc_call *inflow_end_turn(struct inflow *inflow) {
  pthread_mutex_lock(&inflow->lock);
  struct rpc_call *next = TAILQ_FIRST(&inflow->queued);
  inflow->is_turn_taken = next != NULL;
  if (next) {
    TAILQ_REMOVE(&inflow->queued, next, arrival.in_inflow);
    inflow->queued_bytes -= next->arrival.queued_bytes;
  }
  pthread_mutex_unlock(&inflow->lock);
  return next;
}
