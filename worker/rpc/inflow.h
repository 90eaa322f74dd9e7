// Private to this package: the bound on requests that have begun to arrive at a server.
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
