// One call, on either side. At most one operation of each kind is pending at a time.
#include <grpc/support/alloc.h>
#include <stdarg.h>
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/base/utf8.h"
#include "worker/rpc/inflow.h"

// An answer up to this size is never refused. The limit on open calls bounds those.
enum { SMALL_ANSWER_BYTES = 16 << 10 };

static void drop_outgoing(struct rpc_call *call, struct rpc_outgoing outgoing) {
  call->poller->unsent_bytes -= outgoing.bytes;
  grpc_byte_buffer_destroy(outgoing.buffer);
}

void rpc_call_hold(struct rpc_call *call) {
  atomic_fetch_add(&call->holders, 1);
}

// A peer that outlasts its timeout has answered a later ping, and so has read the answer.
static void expect_reader(const struct rpc_call *call) {
  char *peer = grpc_call_get_peer(call->grpc);
  const char *colon = strrchr(peer, ':');
  if (colon)
    gate_expect_reader(call->poller->gate, (uint16_t)strtol(colon + 1, NULL, 10),
                       clock_now_s() + call->poller->options.peer_timeout_s);
  gpr_free(peer);
}

void rpc_call_release(struct rpc_call *call) {
  if (atomic_fetch_sub(&call->holders, 1) > 1) return;
  struct rpc_poller *poller = call->poller;
  for (size_t i = 0; i < call->outbox.count; i++) drop_outgoing(call, call->outbox.items[i]);
  if (call->has_long_answer && !call->is_client && !call->is_standing) expect_reader(call);
  pthread_mutex_lock(&poller->lock);
  if (call->grpc) grpc_call_unref(call->grpc);
  LIST_REMOVE(call, in_poller);
  poller->call_count--;
  pthread_cond_broadcast(&poller->changed);
  pthread_mutex_unlock(&poller->lock);

  array_free(&call->outbox);
  grpc_metadata_array_destroy(&call->headers);
  grpc_metadata_array_destroy(&call->trailers);
  grpc_slice_unref(call->peer_details);
  free(call);
}

// With the call's lock held.
static void start(struct rpc_event *event, const grpc_op *ops, size_t op_count) {
  rpc_call_hold(event->call);
  ASSERT(grpc_call_start_batch(event->call->grpc, ops, op_count, event, NULL) == GRPC_CALL_OK);
}

// With the call's lock held: sends the next message, and after the last one the end of the stream.
static void flush(struct rpc_call *call) {
  if (!call->open || call->sending || call->finished) return;
  if (!call->outbox.count && !call->finishing) return;
  grpc_op ops[3] = {0};
  size_t count = 0;
  if (!call->sent_headers) ops[count++].op = GRPC_OP_SEND_INITIAL_METADATA;
  call->sent_headers = true;
  if (call->outbox.count) {
    ops[count].op = GRPC_OP_SEND_MESSAGE;
    ops[count++].data.send_message.send_message = call->outbox.items[0].buffer;
    call->sending = true;
    start(&call->on_sent, ops, count);
    return;
  }
  grpc_slice why = grpc_slice_from_copied_string(call->why);
  ops[count].op =
      call->is_client ? GRPC_OP_SEND_CLOSE_FROM_CLIENT : GRPC_OP_SEND_STATUS_FROM_SERVER;
  ops[count].data.send_status_from_server.status = (grpc_status_code)call->code;
  ops[count++].data.send_status_from_server.status_details = &why;
  call->finished = true;
  start(&call->on_finished, ops, count);
  grpc_slice_unref(why);
}

static void send_packed(struct rpc_call *call, grpc_byte_buffer *buffer, bool is_of_stream) {
  struct rpc_outgoing outgoing = {buffer, grpc_byte_buffer_length(buffer)};
  call->poller->unsent_bytes += outgoing.bytes;
  pthread_mutex_lock(&call->lock);
  bool accepted = call->open && !call->finishing;
  if (accepted) array_push(&call->outbox, outgoing);
  if (is_of_stream || outgoing.bytes > SMALL_ANSWER_BYTES) call->has_long_answer = true;
  flush(call);
  pthread_mutex_unlock(&call->lock);
  if (!accepted) drop_outgoing(call, outgoing);
}

void rpc_call_send(struct rpc_call *call, const void *message) {
  send_packed(call, rpc_message_pack(message), true);
}

// A copy of a buffer shares its bytes.
void rpc_call_send_to_all(struct rpc_call *const *calls, size_t count, const void *message) {
  if (count == 0) return;
  grpc_byte_buffer *buffer = rpc_message_pack(message);
  for (size_t i = 0; i < count; i++)
    send_packed(calls[i], i + 1 < count ? grpc_byte_buffer_copy(buffer) : buffer, true);
}

bool rpc_call_is_sending(struct rpc_call *call) {
  pthread_mutex_lock(&call->lock);
  bool sending = call->sending;
  pthread_mutex_unlock(&call->lock);
  return sending;
}

void rpc_call_finish(struct rpc_call *call, enum rpc_code code, const char *format, ...) {
  pthread_mutex_lock(&call->lock);
  if (call->open && !call->finishing) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(call->why, sizeof call->why, format, arguments);
    va_end(arguments);
    call->why[utf8_valid_bytes(call->why, strlen(call->why))] = '\0';
    call->code = code;
    call->finishing = true;
    flush(call);
  }
  pthread_mutex_unlock(&call->lock);
}

// Returns whether it has refused the call, for an answer of about that size.
static bool refuse_if_backed_up(struct rpc_call *call, size_t answer_bytes) {
  size_t max_bytes = call->poller->options.max_transit_bytes;
  if (!max_bytes || answer_bytes <= SMALL_ANSWER_BYTES || call->poller->unsent_bytes <= max_bytes)
    return false;
  rpc_call_finish(call, RPC_RESOURCE_EXHAUSTED,
                  "clients have left over %zu MiB of answers unread; try again later",
                  max_bytes >> 20);
  return true;
}

void rpc_call_answer(struct rpc_call *call, const void *message) {
  if (refuse_if_backed_up(call, protobuf_c_message_get_packed_size(message))) return;
  send_packed(call, rpc_message_pack(message), false);
  rpc_call_finish(call, RPC_OK, "%s", "");
}

// A batch of no operations completes at once, which is the C core's only way to wake a queue.
void rpc_call_wake(struct rpc_call *call) {
  pthread_mutex_lock(&call->lock);
  if (call->open && !call->waking) {
    call->waking = true;
    start(&call->on_woken, NULL, 0);
  }
  pthread_mutex_unlock(&call->lock);
}

void rpc_call_hand_over(struct rpc_call *call, const struct rpc_method *method, void *context) {
  call->method = method;
  call->context = context;
}

void rpc_free_context(void *context, struct rpc_call *call, enum rpc_code code, const char *why) {
  (void)call, (void)code, (void)why;
  free(context);
}

// With the handler lock held.
static void receive(struct rpc_call *call) {
  grpc_op op = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->received};
  call->receiving = true;
  if (call->poller->inflow) inflow_enter(call->poller->inflow, call);
  pthread_mutex_lock(&call->lock);
  start(&call->on_received, &op, 1);
  pthread_mutex_unlock(&call->lock);
}

static void run_on_ready(struct rpc_call *call) {
  pthread_mutex_lock(&call->handler_lock);
  const struct rpc_method *method = call->has_status ? NULL : call->method;
  if (method && method->on_ready) method->on_ready(call->context, call);
  if (method && method->takes_turns && !call->receiving && !rpc_call_is_sending(call))
    receive(call);
  pthread_mutex_unlock(&call->handler_lock);
}

static void handle_sent(struct rpc_event *event, bool succeeded) {
  (void)succeeded; // A failure ends the call, which its status tells.
  struct rpc_call *call = event->call;
  pthread_mutex_lock(&call->lock);
  struct rpc_outgoing *outbox = call->outbox.items;
  drop_outgoing(call, outbox[0]);
  memmove(outbox, outbox + 1, --call->outbox.count * sizeof *outbox);
  call->sending = false;
  flush(call);
  bool ready = !call->sending && !call->finishing;
  pthread_mutex_unlock(&call->lock);
  if (ready) run_on_ready(call);
}

static void handle_woken(struct rpc_event *event, bool succeeded) {
  (void)succeeded;
  pthread_mutex_lock(&event->call->lock);
  event->call->waking = false;
  pthread_mutex_unlock(&event->call->lock);
  run_on_ready(event->call);
}

static void handle_nothing(struct rpc_event *event, bool succeeded) {
  (void)event, (void)succeeded;
}

// With the handler lock held. The status can overtake the last message, but on_close must not.
static void close_if_done(struct rpc_call *call) {
  if (!call->has_status || call->receiving || !call->method || !call->method->on_close) return;
  char why[ERROR_MESSAGE_BYTES];
  snprintf(why, sizeof why, "%.*s", (int)GRPC_SLICE_LENGTH(call->peer_details),
           (const char *)GRPC_SLICE_START_PTR(call->peer_details));
  enum rpc_code code = call->was_cancelled ? RPC_CANCELLED : (enum rpc_code)call->peer_code;
  call->method->on_close(call->context, call, code, why);
}

static void refuse_message(struct rpc_call *call, const char *why) {
  if (call->is_client)
    grpc_call_cancel_with_status(call->grpc, GRPC_STATUS_INTERNAL, why, NULL);
  else
    rpc_call_finish(call, RPC_INVALID_ARGUMENT, "%s", why);
}

// Returns whether the buffer held a message, which the method has then had.
static bool deliver(struct rpc_call *call, grpc_byte_buffer *buffer) {
  size_t max_bytes = (size_t)call->poller->options.max_message_bytes;
  bool is_too_large;
  void *message = rpc_message_unpack(call->method->incoming, buffer, max_bytes, &is_too_large);
  grpc_byte_buffer_destroy(buffer);
  // The answers of reflection, which takes turns, repeat their requests.
  if (message && call->method->takes_turns &&
      refuse_if_backed_up(call, protobuf_c_message_get_packed_size(message)))
    rpc_message_free(message);
  else if (message)
    call->method->on_message(call->context, call, message);
  else if (is_too_large && !call->is_client)
    rpc_call_finish(call, RPC_RESOURCE_EXHAUSTED, "the request inflates to over %zu MiB",
                    max_bytes >> 20);
  else
    refuse_message(call, "the message is malformed, or has far too many fields");
  return message != NULL;
}

// With the handler lock held.
static grpc_byte_buffer *take_received(struct rpc_call *call) {
  grpc_byte_buffer *buffer = call->received;
  call->received = NULL;
  call->receiving = false;
  return buffer;
}

// With the handler lock held.
static void deliver_received(struct rpc_call *call) {
  bool streams = call->is_client || call->method->streams_requests;
  if (deliver(call, take_received(call)) && streams) receive(call);
}

static void start_turn(struct rpc_call *call) {
  pthread_mutex_lock(&call->lock);
  start(&call->on_turn, NULL, 0);
  pthread_mutex_unlock(&call->lock);
}

static void handle_turn(struct rpc_event *event, bool succeeded) {
  (void)succeeded;
  struct rpc_call *call = event->call;
  pthread_mutex_lock(&call->handler_lock);
  if (call->has_status)
    grpc_byte_buffer_destroy(take_received(call));
  else
    deliver_received(call);
  close_if_done(call);
  pthread_mutex_unlock(&call->handler_lock);

  struct rpc_call *next = inflow_end_turn(call->poller->inflow);
  if (!next) return;
  start_turn(next);
  rpc_call_release(next);
}

// With the handler lock held.
static void await_turn(struct rpc_call *call, size_t bytes) {
  enum inflow_turn turn = inflow_ask_turn(call->poller->inflow, call, bytes);
  if (turn == TURN_NOW) start_turn(call);
  if (turn != TURN_REFUSED) return;
  grpc_byte_buffer_destroy(take_received(call));
  rpc_call_finish(call, RPC_RESOURCE_EXHAUSTED,
                  "large requests of over %zu MiB together wait to be unpacked; try again later",
                  call->poller->options.max_transit_bytes >> 20);
}

static void handle_received(struct rpc_event *event, bool succeeded) {
  struct rpc_call *call = event->call;
  struct inflow *inflow = call->poller->inflow;
  pthread_mutex_lock(&call->handler_lock);
  size_t bytes = call->received ? grpc_byte_buffer_length(call->received) : 0;
  if (inflow) inflow_leave(inflow, call, bytes);
  if (!call->received) {
    call->receiving = false;
    if (succeeded && call->method->takes_turns)
      rpc_call_finish(call, RPC_OK, "%s", "");
    else if (succeeded && !call->is_client)
      refuse_message(call, "the stream of requests has ended too early");
  } else if (inflow && rpc_message_may_be_large(call->received)) {
    await_turn(call, bytes);
  } else {
    deliver_received(call);
  }
  close_if_done(call);
  pthread_mutex_unlock(&call->handler_lock);
}

static void handle_status(struct rpc_event *event, bool succeeded) {
  (void)succeeded;
  struct rpc_call *call = event->call;
  pthread_mutex_lock(&call->lock);
  call->open = false;
  pthread_mutex_unlock(&call->lock);
  pthread_mutex_lock(&call->handler_lock);
  call->has_status = true;
  close_if_done(call);
  pthread_mutex_unlock(&call->handler_lock);
}

struct rpc_call *rpc_call_create(struct rpc_poller *poller) {
  struct rpc_call *call = NEW(struct rpc_call, 1);
  *call = (struct rpc_call){.poller = poller,
                            .holders = 1,
                            .handler_lock = PTHREAD_MUTEX_INITIALIZER,
                            .peer_details = grpc_empty_slice(),
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .on_headers = {handle_nothing, call},
                            .on_received = {handle_received, call},
                            .on_turn = {handle_turn, call},
                            .on_sent = {handle_sent, call},
                            .on_finished = {handle_nothing, call},
                            .on_woken = {handle_woken, call},
                            .on_status = {handle_status, call}};
  pthread_mutex_lock(&poller->lock);
  LIST_INSERT_HEAD(&poller->calls, call, in_poller);
  poller->call_count++;
  pthread_mutex_unlock(&poller->lock);
  return call;
}

static void start_client(struct rpc_call *call) {
  const char *authorization = call->poller->authorization;
  grpc_op ops[2] = {{.op = GRPC_OP_SEND_INITIAL_METADATA},
                    {.op = GRPC_OP_RECV_INITIAL_METADATA,
                     .data.recv_initial_metadata.recv_initial_metadata = &call->headers}};
  if (authorization) {
    call->secret_header.key = grpc_slice_from_static_string("authorization");
    call->secret_header.value = grpc_slice_from_static_string(authorization);
    ops[0].data.send_initial_metadata.count = 1;
    ops[0].data.send_initial_metadata.metadata = &call->secret_header;
  }
  call->sent_headers = true;
  start(&call->on_headers, ops, 2);
  grpc_op status = {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                    .data.recv_status_on_client = {.trailing_metadata = &call->trailers,
                                                   .status = &call->peer_code,
                                                   .status_details = &call->peer_details}};
  start(&call->on_status, &status, 1);
}

void rpc_call_start(struct rpc_call *call, const struct rpc_method *method, void *context) {
  pthread_mutex_lock(&call->handler_lock);
  call->method = method;
  call->context = context;
  pthread_mutex_lock(&call->lock);
  call->open = true;
  // Asking for the end up front is what lets a server see a cancel at once.
  grpc_op end = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                 .data.recv_close_on_server.cancelled = &call->was_cancelled};
  if (call->is_client)
    start_client(call);
  else
    start(&call->on_status, &end, 1);
  pthread_mutex_unlock(&call->lock);
  if (method) receive(call);
  pthread_mutex_unlock(&call->handler_lock);
}
