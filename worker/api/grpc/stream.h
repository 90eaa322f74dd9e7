// A Generate call of either service, as the sink of its generation.
#pragma once

#include "worker/rpc/rpc.h"
#include "worker/serve/generation.h"

// What one service puts on the wire. Both run in the call's handlers.
struct stream_format {
  // May send any number of messages.
  void (*send)(void *context, struct rpc_call *call, const struct part *part);
  // Runs when the call has closed.
  void (*free)(void *context);
  void *context;
};

// Both are for the handler of the call's message, and take over `params`.
void stream_open(struct service *service, struct rpc_call *call, struct generate_params *params,
                 struct stream_format format);
void stream_refuse(struct service *service, struct rpc_call *call, struct generate_params *params,
                   enum outcome cause, const char *why);

// Finishes any call with the status that stands for `outcome`.
void stream_finish(struct rpc_call *call, enum outcome outcome, const char *why);
