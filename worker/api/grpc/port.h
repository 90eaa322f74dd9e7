// The public gRPC port, and the names of the services that answer on it.
#pragma once

#include "worker/rpc/rpc.h"

#define PORT_DEFAULT_ADDRESS "127.0.0.1:50051"
#define INFERENCE_SERVICE "lockstep.v1.Inference"
#define INFERENCE_PATH(method) "/" INFERENCE_SERVICE "/" method
#define VLLM_SERVICE "vllm.grpc.engine.VllmEngine"

enum { PORT_MAX_REQUEST_BYTES = 16 << 20 };

// Binds the port, where health and reflection answer at once. With a `key`, clients must send it.
// Returns NULL on error.
struct rpc_server *port_bind(const char *address, const char *key, struct rpc_tls tls,
                             struct error *error);
