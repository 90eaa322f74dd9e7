// Private to this package: the bounds on requests that arrive at a server, or wait to be unpacked.
//
// gRPC holds all of a message before it looks at its size. Its own bound, a resource quota, cancels
// streams at random, so one huge request would end other clients' running ones. This ends only
// calls whose request is still on its way.
#pragma once

#include "worker/rpc/gate.h"
#include "worker/rpc/poller.h"

struct inflow *inflow_start(struct gate *gate, const struct rpc_options *options);
void inflow_stop(struct inflow *inflow);

// A call waits for a message between these two. `bytes` is the size of what has come, if anything.
void inflow_enter(struct inflow *inflow, struct rpc_call *call);
void inflow_leave(struct inflow *inflow, struct rpc_call *call, size_t bytes);

// Large messages that have arrived are handled one at a time, so that they take one thread, and
// their copies do not add up. A call that has to wait is held, and takes no thread.
enum inflow_turn { TURN_NOW, TURN_LATER, TURN_REFUSED };
enum inflow_turn inflow_ask_turn(struct inflow *inflow, struct rpc_call *call, size_t bytes);
// Returns the call whose turn it is now, for the caller to wake and release, or NULL.
struct rpc_call *inflow_end_turn(struct inflow *inflow);
