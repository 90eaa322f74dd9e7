// Private to this package: ports and channels, in plain text or over TLS.
#pragma once

#include "worker/rpc/poller.h"

// Returns the port that has been bound, or 0 on error.
int transport_add_port(grpc_server *server, const char *address, struct rpc_tls tls,
                       struct error *error);

// Returns NULL on error.
grpc_channel *transport_create_channel(const char *address, const struct rpc_options *options,
                                       struct error *error);
