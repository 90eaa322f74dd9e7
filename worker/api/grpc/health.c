#include "worker/api/grpc/health.h"

#include "proto/health.pb-c.h"
#include "worker/api/grpc/port.h"
#include "worker/base/memory.h"
#include "worker/base/numbers.h"

#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

static bool names_a_service(const Grpc__Health__V1__HealthCheckRequest *request) {
  return request->service.len == 0 || rpc_text_is(request->service, INFERENCE_SERVICE) ||
         rpc_text_is(request->service, VLLM_SERVICE);
}

static Grpc__Health__V1__HealthCheckResponse current_reply(const struct rpc_server *server) {
  Grpc__Health__V1__HealthCheckResponse reply = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
  reply.status = rpc_server_is_serving(server) ? STATUS(SERVING) : STATUS(NOT_SERVING);
  return reply;
}

static void on_check(void *context, struct rpc_call *call, void *message) {
  Grpc__Health__V1__HealthCheckResponse reply = current_reply(context);
  if (names_a_service(message))
    rpc_call_answer(call, &reply);
  else
    rpc_call_finish(call, RPC_NOT_FOUND, "there is no such service");
  rpc_message_free(message);
}

struct watch {
  const struct rpc_server *server;
  bool is_known;
  Grpc__Health__V1__HealthCheckResponse__ServingStatus sent;
};

static void send_change(void *context, struct rpc_call *call) {
  struct watch *watch = context;
  Grpc__Health__V1__HealthCheckResponse reply = current_reply(watch->server);
  if (!watch->is_known) reply.status = STATUS(SERVICE_UNKNOWN);
  if (reply.status != watch->sent) rpc_call_send(call, &reply);
  watch->sent = reply.status;
}

static void on_watch(void *context, struct rpc_call *call, void *message) {
  static const struct rpc_method WATCHING = {.on_ready = send_change, .on_close = rpc_free_context};
  struct watch *watch = NEW(struct watch, 1);
  *watch = (struct watch){context, names_a_service(message), STATUS(UNKNOWN)};
  rpc_call_hand_over(call, &WATCHING, watch);
  send_change(watch, call);
  rpc_message_free(message);
}

#define METHOD(name, handler)                                                                      \
  {                                                                                                \
    .path = "/grpc.health.v1.Health/" name,                                                        \
    .incoming = &grpc__health__v1__health_check_request__descriptor, .on_message = (handler)       \
  }

void health_start(struct rpc_server *server) {
  static const struct rpc_method METHODS[] = {METHOD("Check", on_check), METHOD("Watch", on_watch)};
  rpc_server_add(server, (struct rpc_service){.methods = METHODS,
                                              .method_count = COUNT_OF(METHODS),
                                              .context = server,
                                              .is_standing = true,
                                              .needs_no_secret = true});
}
