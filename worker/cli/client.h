// A command's connection to the public API: of a server, or of a group that it starts for itself.
#pragma once

#include "proto/inference.pb-c.h"
#include "worker/group/group.h"
#include "worker/options/access.h"

struct client {
  // Options. Without a server, `group_options.model` is started.
  const char *server;
  struct access access;
  struct group_options group_options;

  struct group *group;
  struct rpc_channel *channel;
};

// Gives the option --server.
struct option_set client_options(struct client *client);

bool client_open(struct client *client, char **argv, struct error *error);

// Returns whether all went well, given that the command itself has `succeeded`.
bool client_close(struct client *client, bool succeeded, struct error *error);

// Makes one call and waits for its end. `on_reply` borrows each message, on another thread.
bool client_call(struct client *client, const char *path, const void *request,
                 const ProtobufCMessageDescriptor *reply_type, double timeout_s,
                 void (*on_reply)(void *context, const void *reply), void *context,
                 struct error *error);

// Calls GetStatus.
bool client_get_status(struct client *client, void (*on_reply)(void *context, const void *reply),
                       void *context, struct error *error);

// The error for a call that has ended with `code`. Returns false.
bool client_fail(const struct client *client, enum rpc_code code, const char *why,
                 struct error *error);
