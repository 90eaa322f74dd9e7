// A group's processes before there is a model: spawned, joined, each with a device, and able to
// sum.
#pragma once

#include "collective/collective.h"
#include "worker/cli/sizing.h"
#include "worker/control/spawn.h"
#include "worker/rpc/rpc.h"

struct team {
  struct group_options options;
  int rank;
  struct placement placement;
  struct control *control;
  struct device *device;
  _Atomic(struct collective *) collective;

  // If they are set, a failure tells this server's clients why, and removes this file.
  _Atomic(struct rpc_server *) server;
  _Atomic(const char *) ready_path;

  char token[SPAWN_TOKEN_BYTES];
  struct spawned spawned;
};

// Call it before any thread starts.
void team_init(struct team *team, const struct group_options *options, int rank);

// Starts followers that run `argv`, and waits for them to join.
bool team_lead(struct team *team, char **argv, const char *model_folder, struct error *error);
void team_follow(struct team *team, const struct spawn_order *order);

// All ranks learn whether all have succeeded. Each one's `error` is then the first failure's.
bool team_agree(struct team *team, bool succeeded, struct error *error);

// Opens the device of the team's placement.
bool team_open_device(struct team *team, enum dtype checkpoint_dtype, struct error *error);

// All ranks together open the collective that the options ask for.
void team_open_collective(struct team *team, size_t max_count);

// Closes all that is open. The leader returns whether its followers have exited cleanly.
bool team_close(struct team *team);
