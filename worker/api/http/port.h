// The public HTTP port: the routes of every dialect, and the pages for probes and Prometheus.
#pragma once

#include "worker/rpc/rpc.h"
#include "worker/serve/service.h"

struct http_port;

// Answers at once, as not ready. With a `key`, which must outlive it, clients must send that to all
// but the probes. Returns NULL on error.
struct http_port *http_port_open(const char *address, const char *key, struct rpc_tls tls,
                                 struct error *error);
const char *http_port_address(const struct http_port *port);

// The rest do nothing with a NULL port.

void http_port_serve(struct http_port *port, struct service *service);

// See http_server_drain. It is the service's roster that refuses new requests.
void http_port_drain(struct http_port *port);
void http_port_await_open_calls(struct http_port *port, double deadline_s);

// Before the service stops. Requests that it has cut off get a moment to hear why.
void http_port_close(struct http_port *port);
