// grpc.health.v1.Health, which answers from the moment the port is bound, and needs no key.
#pragma once

#include "worker/rpc/rpc.h"

void health_start(struct rpc_server *server);
