// A Generate call of either service: submits its requests, and streams their output as fast as the
// client takes it. It lives until the call closes.
#pragma once

#include "worker/api/grpc/completion.h"

// What one service puts on the wire. Both run in the call's handlers.
struct generation_format {
  // May send any number of messages. Choices are numbered in the order that they were added.
  void (*send)(void *context, struct rpc_call *call, size_t choice, const struct part *part);
  // Runs just before the generation is freed.
  void (*close)(void *context);
};

struct generation;

// Both are for the handler of the call's message.
struct generation *generation_open(struct service *service, struct rpc_call *call,
                                   const struct generation_format *format, void *context);
// Checks and submits one more choice, or else fails the whole call and returns false.
bool generation_add(struct generation *generation, const Lockstep__V1__GenerateRequest *message,
                    enum text_kind text_kind);

// Has the choices that still run end with REQUEST_CANCELLED. Any thread may call it, from when the
// last is added until the format's `close` returns.
void generation_abort(struct generation *generation);
