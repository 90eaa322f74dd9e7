// Starts and stops a group: wires a model, a device, the control plane and the engine together.
#pragma once

#include "worker/api/service.h"
#include "worker/cli/team.h"

struct group {
  // For the command.
  struct service service;
  struct rank *rank; // The engine's, but for its sizes.
  struct team team;
  bool has_graphs;

  char *folder, *model_name;
  struct model_config config;
  struct step_limits limits;
  struct checkpoint *checkpoint;
  struct tokenizer *tokenizer;
  struct served_rank *ranks;
};

// In a follower that a leader has spawned, serves the group and exits. In any other process it
// returns at once. A command calls it as soon as it knows its options.
void group_follow_if_spawned(const struct group_options *options);

// Starts a group as its leader, with followers that run `argv`. Returns NULL on error.
struct group *group_start(const struct group_options *options, char **argv, struct error *error);

// Answers on `server`, and takes it over.
void group_serve(struct group *group, struct rpc_server *server);

// Ends what is still open, and frees the group. Returns whether the command has `succeeded`
// and all followers have exited cleanly.
bool group_stop(struct group *group, bool succeeded, struct error *error);
