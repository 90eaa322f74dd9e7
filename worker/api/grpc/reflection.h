// Server reflection, v1 and v1alpha: describes the public services to clients that have no files.
#pragma once

#include "worker/rpc/rpc.h"

void reflection_start(struct rpc_server *server);
