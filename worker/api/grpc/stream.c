#include "worker/api/grpc/stream.h"

struct stream {
  struct rpc_call *call;
  struct stream_format format;
  struct generation *generation;
};

void stream_finish(struct rpc_call *call, enum outcome outcome, const char *why) {
  static const enum rpc_code CODES[OUTCOME_COUNT] = {
      [OUTCOME_OK] = RPC_OK,
      [OUTCOME_CANCELLED] = RPC_CANCELLED,
      [OUTCOME_FAILED] = RPC_INTERNAL,
      [OUTCOME_CUT_OFF] = RPC_UNAVAILABLE,
      [OUTCOME_INVALID] = RPC_INVALID_ARGUMENT,
      [OUTCOME_TOO_LONG] = RPC_INVALID_ARGUMENT,
      [OUTCOME_UNSUPPORTED] = RPC_UNIMPLEMENTED,
      [OUTCOME_QUEUE_FULL] = RPC_RESOURCE_EXHAUSTED,
      [OUTCOME_INTAKE_FULL] = RPC_RESOURCE_EXHAUSTED,
      [OUTCOME_DRAINING] = RPC_UNAVAILABLE,
  };
  rpc_call_finish(call, CODES[outcome], "%s", why);
}

static void wake(void *context) {
  const struct stream *stream = context;
  rpc_call_wake(stream->call);
}

static bool is_busy(void *context) {
  const struct stream *stream = context;
  return rpc_call_is_sending(stream->call);
}

static void send_part(void *context, const struct part *part) {
  const struct stream *stream = context;
  stream->format.send(stream->format.context, stream->call, part);
}

static void finish(void *context, enum outcome outcome, const char *why) {
  const struct stream *stream = context;
  stream_finish(stream->call, outcome, why);
}

static void on_ready(void *context, struct rpc_call *call) {
  (void)call;
  const struct stream *stream = context;
  generation_pump(stream->generation);
}

static void on_close(void *context, struct rpc_call *call, enum rpc_code code, const char *why) {
  (void)call, (void)code, (void)why;
  struct stream *stream = context;
  generation_close(stream->generation);
  if (stream->format.free) stream->format.free(stream->format.context);
  free(stream);
}

static struct stream *take_call(struct rpc_call *call, struct stream_format format) {
  static const struct rpc_method STREAMING = {.on_ready = on_ready, .on_close = on_close};
  struct stream *stream = NEW(struct stream, 1);
  *stream = (struct stream){.call = call, .format = format};
  rpc_call_hand_over(call, &STREAMING, stream);
  return stream;
}

static struct sink sink_of(struct stream *stream) {
  return (struct sink){wake, is_busy, send_part, finish, stream};
}

void stream_open(struct service *service, struct rpc_call *call, struct generate_params *params,
                 struct stream_format format) {
  struct stream *stream = take_call(call, format);
  stream->generation = generation_open(service, params, sink_of(stream));
}

void stream_refuse(struct service *service, struct rpc_call *call, struct generate_params *params,
                   enum outcome cause, const char *why) {
  struct stream *stream = take_call(call, (struct stream_format){0});
  stream->generation = generation_refuse(service, params, sink_of(stream), cause, why);
}
