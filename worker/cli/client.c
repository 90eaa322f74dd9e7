#include "worker/cli/client.h"

#include <semaphore.h>

#include "worker/control/token.h"

enum { MAX_REPLY_BYTES = 64 << 20 };
static const double SERVER_TIMEOUT_S = 120, STATUS_TIMEOUT_S = 10;

static const struct option OPTIONS[] = {
    {"--server", "HOST:PORT", OPTION_TEXT, offsetof(struct client, server), 0, 0,
     "a running group"},
};

struct option_set client_options(struct client *client) {
  return OPTION_SET(OPTIONS, client);
}

// The key is a fresh one, so that the group is this command's alone.
static bool start_own_group(struct client *client, char **argv, struct error *error) {
  if (!team_find_place(&client->group_options, error)) return false;
  client->access = (struct access){0};
  token_make(client->access.secret);
  client->group = group_start(&client->group_options, argv, error);
  if (!client->group) return false;
  struct rpc_server *server =
      port_bind("127.0.0.1:0", client->access.secret, client->access.tls, error);
  if (!server) return client_close(client, false, error);
  group_serve(client->group, server);
  client->server = rpc_server_address(server);
  return true;
}

bool client_open(struct client *client, char **argv, struct error *error) {
  if (!client->server == !client->group_options.model)
    return error_input(error, "give either --model or --server");
  if (client->server && !rpc_check_address(client->server, error))
    return error_prefix(error, "--server");
  if (!(client->server ? access_read(&client->access, error)
                       : start_own_group(client, argv, error)))
    return false;
  struct rpc_options options = {.thread_count = 1,
                                .max_message_bytes = MAX_REPLY_BYTES,
                                .peer_timeout_s = SERVER_TIMEOUT_S,
                                .secret = access_secret_or_null(&client->access),
                                .tls = client->access.tls};
  client->channel = rpc_channel_open(client->server, options, error);
  return client->channel || client_close(client, false, error);
}

bool client_close(struct client *client, bool succeeded, struct error *error) {
  if (client->channel) rpc_channel_free(client->channel);
  return client->group ? group_stop(client->group, succeeded, error) : succeeded;
}

bool client_fail(const struct client *client, enum rpc_code code, const char *why,
                 struct error *error) {
  if (code == RPC_INVALID_ARGUMENT) return error_input(error, "%s", why);
  if (code == RPC_UNAUTHENTICATED)
    return error_failure(error, "%s wants a key: set LOCKSTEP_API_KEY or --api-key-file to it",
                         client->server);
  return error_failure(error, "%s: %s", client->server, why);
}

struct exchange {
  const struct client *client;
  void (*on_reply)(void *context, const void *reply);
  void *context;
  struct error *error;
  bool succeeded;
  sem_t closed;
};

static void on_message(void *context, struct rpc_call *call, void *message) {
  (void)call;
  struct exchange *exchange = context;
  exchange->on_reply(exchange->context, message);
  rpc_message_free(message);
}

static void on_close(void *context, struct rpc_call *call, enum rpc_code code, const char *why) {
  (void)call;
  struct exchange *exchange = context;
  exchange->succeeded = code == RPC_OK || client_fail(exchange->client, code, why, exchange->error);
  sem_post(&exchange->closed);
}

bool client_call(struct client *client, const char *path, const void *request,
                 const ProtobufCMessageDescriptor *reply_type, double timeout_s,
                 void (*on_reply)(void *context, const void *reply), void *context,
                 struct error *error) {
  struct rpc_method method = {
      .path = path, .incoming = reply_type, .on_message = on_message, .on_close = on_close};
  struct exchange exchange = {
      .client = client, .on_reply = on_reply, .context = context, .error = error};
  sem_init(&exchange.closed, 0, 0);
  rpc_call_release(rpc_channel_call(client->channel, &method, &exchange, request, timeout_s));
  while (sem_wait(&exchange.closed) != 0) continue;
  return exchange.succeeded;
}

bool client_get_status(struct client *client, void (*on_reply)(void *context, const void *reply),
                       void *context, struct error *error) {
  Lockstep__V1__GetStatusRequest request = LOCKSTEP__V1__GET_STATUS_REQUEST__INIT;
  return client_call(client, INFERENCE_PATH("GetStatus"), &request,
                     &lockstep__v1__status__descriptor, STATUS_TIMEOUT_S, on_reply, context, error);
}
