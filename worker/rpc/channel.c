// Connecting to a server, and starting calls on it.
#include "worker/base/clock.h"
#include "worker/rpc/transport.h"

struct rpc_channel {
  struct rpc_poller poller;
  grpc_channel *grpc;
};

struct rpc_channel *rpc_channel_open(const char *address, struct rpc_options options,
                                     struct error *error) {
  struct rpc_channel *channel = NEW(struct rpc_channel, 1);
  rpc_poller_start(&channel->poller, options);
  channel->grpc = transport_create_channel(address, &options, error);
  if (channel->grpc) return channel;
  rpc_channel_free(channel);
  return NULL;
}

struct rpc_call *rpc_channel_call(struct rpc_channel *channel, const struct rpc_method *method,
                                  void *context, const void *message, double timeout_s) {
  struct rpc_call *call = rpc_call_create(&channel->poller);
  call->is_client = true;
  call->grpc =
      grpc_channel_create_call(channel->grpc, NULL, GRPC_PROPAGATE_DEFAULTS, channel->poller.queue,
                               grpc_slice_from_static_string(method->path), NULL,
                               rpc_deadline(clock_now_s() + timeout_s), NULL);
  rpc_call_start(call, method, context);
  rpc_call_send(call, message);
  if (!method->streams_requests) rpc_call_finish(call, RPC_OK, "%s", "");
  return call;
}

void rpc_channel_free(struct rpc_channel *channel) {
  struct rpc_poller *poller = &channel->poller;
  pthread_mutex_lock(&poller->lock);
  FOR_CALLS(call, poller) grpc_call_cancel(call->grpc, NULL);
  pthread_mutex_unlock(&poller->lock);
  rpc_poller_stop(poller);
  if (channel->grpc) grpc_channel_destroy(channel->grpc);
  free(channel);
}
