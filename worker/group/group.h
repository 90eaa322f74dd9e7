// Starts and stops a group: wires a model, a device, the control plane and the engine together.
#pragma once

#include "worker/api/grpc/port.h"
#include "worker/engine/engine.h"
#include "worker/group/drafter.h"
#include "worker/group/team.h"
#include "worker/hub/sources.h"
#include "worker/serve/service.h"

struct group {
  // For the command.
  struct service service;
  struct rank *rank; // The engine's, but for its sizes.
  struct team team;
  bool has_graphs;

  struct model_sources sources; // At the start.
  char *model_name;
  char *reload_root;   // A real path, or NULL.
  char *reloaded_base; // The last whole checkpoint to be reloaded, or NULL.
  struct model_config config;
  struct step_limits limits;
  struct checkpoint *checkpoint;
  struct drafter drafter;
  double load_s; // Until the last rank had its shard.
  struct tokenizer *tokenizer;
  struct chat_template *chat_template;
  struct reply_syntax reply_syntax;
  struct served_rank *ranks;
};

// Whether every rank has `succeeded`. All ranks ask together.
static inline bool group_agree(struct group *group, bool succeeded, struct error *error) {
  return control_agree(group->team.control, succeeded, error);
}

// Fetches and reads only the configs of the model and of any drafter, and checks that --tp can
// split them. Free the drafter after an error too.
bool group_read_config(const struct group_options *options, struct model_config *config,
                       struct drafter *drafter, struct error *error);

// Starts a group from options that have been through team_find_place. Spawned ranks run `argv`.
// The leader gets the group, or NULL on error. Any other rank serves the group, and exits.
struct group *group_start(const struct group_options *options, char **argv, struct error *error);

// Answers on `server`, and takes it over.
void group_serve(struct group *group, struct rpc_server *server);

// Ends a serving group's open and future calls as unavailable.
void group_cut_off(struct group *group);

// Ends what is still open, and frees the group. Returns whether the command has `succeeded`
// and its spawned ranks have exited cleanly.
bool group_stop(struct group *group, bool succeeded, struct error *error);
