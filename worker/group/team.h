// A group's processes before there is a model: launched, joined, each with a device, and able to
// sum. All ranks make these calls together.
#pragma once

#include "collective/connect.h"
#include "worker/control/placement.h"
#include "worker/group/options.h"

struct team {
  struct group_options options;
  int rank;
  struct control *control;
  struct spawned spawned;
  bool is_whole;
  enum device_kind device_kind;
  struct error why_no_gpu; // Set if --device auto has fallen back to the CPU.
  struct placement placement;
  struct device *device;
  struct topology topology;
  struct path_outcome paths[PATH_COUNT];
  _Atomic(struct collective *) collective;

  // If they are set, a failure tells this server's clients why.
  _Atomic(struct rpc_server *) server;
  _Atomic(struct roster *) roster; // Its live generations, and those of any other transport.
};

// Finds this process's place, and sets it up for that. Call it before any thread starts.
bool team_find_place(struct group_options *options, struct error *error);

// Spawns this process's other ranks, which run `argv`, waits for all to join, and checks that they
// have the same options. Leave the team after an error too.
bool team_form(struct team *team, const struct group_options *options, char **argv,
               struct error *error);

// Gives each rank a GPU, or the CPU.
bool team_place(struct team *team, struct error *error);

// Opens the device of this rank's placement, without the other ranks.
bool team_open_device(struct team *team, enum dtype checkpoint_dtype, struct error *error);

struct bootstrap team_bootstrap(const struct team *team);

// Opens the paths that the options allow and that prove themselves, for sums of up to `max_count`
// activations. `scratch` is on the device, has room for as many, and is overwritten.
bool team_open_collective(struct team *team, size_t max_count, void *scratch, struct error *error);

// Closes the fastest path that is open. Graphs that have captured it must be dropped first.
void team_close_path(struct team *team);

// Logs where this rank runs, and how it reaches the others.
void team_log_rank(const struct team *team);

// Closes all that is open, once the leader has said stop. Returns whether the command has
// `succeeded` and the ranks that this one has spawned have exited cleanly. A spawned rank exits
// instead, and leaves it to the launched ones to say what has gone wrong for all.
bool team_leave(struct team *team, bool succeeded, struct error *error);
