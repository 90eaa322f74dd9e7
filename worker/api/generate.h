// The Generate call: submits a request, and streams its output as fast as the client takes it.
#pragma once

#include "worker/rpc/rpc.h"

// `context` is the struct service.
void generate_on_message(void *context, struct rpc_call *call, void *message);
