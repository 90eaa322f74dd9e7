// Private to this package: ports and channels, in plain text or over TLS.
#pragma once

#include "worker/rpc/poller.h"

// The arguments of a server or channel, which point into `storage`.
enum { TRANSPORT_MAX_ARGUMENTS = 20 };
grpc_channel_args transport_arguments(const struct rpc_options *options,
                                      grpc_arg storage[TRANSPORT_MAX_ARGUMENTS]);

// Returns the port that has been bound, or 0 on error.
int transport_add_port(grpc_server *server, const char *address, struct rpc_tls tls,
                       struct error *error);

// Returns NULL on error.
grpc_channel *transport_create_channel(const char *address, const struct rpc_options *options,
                                       struct error *error);
