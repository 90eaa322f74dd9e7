// Lockstep's own gRPC service, lockstep.v1.Inference.
#pragma once

#include "worker/api/grpc/service.h"

void inference_start(struct service *service, struct rpc_server *server);

// The handler of Generate; `context` is the struct service.
void inference_on_generate(void *context, struct rpc_call *call, void *message);
