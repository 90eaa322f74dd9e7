// Lockstep's own gRPC service, lockstep.v1.Inference.
#pragma once

#include "proto/inference.pb-c.h"
#include "worker/chat/json_quota.h"
#include "worker/rpc/rpc.h"
#include "worker/serve/params.h"

void inference_start(struct service *service, struct rpc_server *server);

// Copies a message's fields, and checks only the counts of its lists. `params` is always to be
// freed.
enum outcome inference_read_request(const struct service *service,
                                    const Lockstep__V1__GenerateRequest *message,
                                    struct generate_params *params, struct error *error);

// A packed Chat as the chat request that HTTP would bring. NULL on error.
json_t *inference_read_chat(const struct bytes *packed, struct error *error);

// Parses each, and appends it to `list`.
bool inference_read_tools(const ProtobufCBinaryData *tools, size_t count, struct json_quota *quota,
                          json_t *list, struct error *error);

// Copies both into `params`. Either may be NULL.
void inference_keep_constraint(Lockstep__V1__StructuredOutputs *outputs,
                               Lockstep__V1__ToolChoice *tool_choice,
                               struct generate_params *params);

// Handlers, whose `context` is the struct service.
void inference_on_generate(void *context, struct rpc_call *call, void *message);
void inference_on_tokenize(void *context, struct rpc_call *call, void *message);
void inference_on_detokenize(void *context, struct rpc_call *call, void *message);
