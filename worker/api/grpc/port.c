#include "worker/api/grpc/port.h"

#include "worker/api/grpc/health.h"
#include "worker/api/grpc/reflection.h"

// Several, so that unpacking a large message holds up nobody's stream.
enum { THREADS = 4 };

// The calls are those beside the generations, which the batch and the queue bound.
enum { MAX_CONNECTIONS = 8192, MAX_OTHER_CALLS = 8192, MAX_TRANSIT_BYTES = 128 << 20 };

// Frees the pages of a client whose host has vanished without closing its connection.
static const double CLIENT_TIMEOUT_S = 120;

struct rpc_server *port_bind(const char *address, const char *key, struct rpc_tls tls,
                             struct error *error) {
  struct rpc_options options = {.thread_count = THREADS,
                                .max_message_bytes = PORT_MAX_REQUEST_BYTES,
                                .peer_timeout_s = CLIENT_TIMEOUT_S,
                                .secret = key,
                                .tls = tls,
                                .max_connections = MAX_CONNECTIONS,
                                .max_calls = MAX_OTHER_CALLS,
                                .max_transit_bytes = MAX_TRANSIT_BYTES};
  struct rpc_server *server = rpc_server_bind(address, options, error);
  if (!server) return NULL;
  health_start(server);
  reflection_start(server);
  return server;
}
