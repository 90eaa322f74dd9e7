// The streams between rank 0, the leader, and each other rank, a follower.
//
// They are polled on a thread of their own, so a rank that loads or computes is not taken for dead.
// Losing a stream before the leader says stop is fatal, with a message that names the rank; that is
// what ends the waits below. A follower that is told to stop while it waits for data exits with
// status 1. The calls come from one thread at a time.
#pragma once

#include "worker/control/spawn.h"
#include "worker/rpc/rpc.h"
#include "worker/step/step.h"

enum { CONTROL_MAX_RANKS = 256, HOST_NAME_BYTES = 256, TRAIT_BYTES = 32 };

struct control_options {
  int rank, rank_count;
  const char *address; // Where the leader listens, or where a follower finds it.
  const char *token;   // What lets a rank join the group.
  struct rpc_tls tls;
  double rank_timeout_s, join_timeout_s;
};

struct member {
  char host[HOST_NAME_BYTES];
  int pid;
};

// Something that all ranks must have alike.
struct trait {
  const char *name;
  char value[TRAIT_BYTES];
};

struct acknowledgement {
  uint64_t number, checksum, graph_replays;
  double step_time_s;
};

struct control;

// The leader starts to listen. Returns NULL on error.
struct control *control_open(const struct control_options *options, struct error *error);

// Waits until all ranks have joined, in any order. Gives up early if one of `spawned` exits.
bool control_join(struct control *control, const struct spawned *spawned, struct error *error);

// The leader says stop and waits briefly for its followers to leave. A follower leaves.
void control_close(struct control *control);

// The leader has its followers exit with 0, whatever they are doing, and waits briefly for that.
// Any thread may call it, and then exits too.
void control_call_off(struct control *control);

// See struct bootstrap; `context` is a struct control.
void control_gather(void *context, const void *own, size_t bytes, void *all);
void control_broadcast(void *context, void *data, size_t bytes);

// All ranks learn whether all have succeeded. Each one's `error` is then the first failure's.
bool control_agree(struct control *control, bool succeeded, struct error *error);

// All ranks learn whether they have the same values. If not, the error names those that differ.
bool control_compare(struct control *control, const struct trait *traits, size_t count,
                     struct error *error);

// Tells the other ranks why this one is about to exit.
void control_report_failure(struct control *control, const char *why);

// A follower knows only itself.
const struct member *control_member(const struct control *control, int rank);

// For the leader.
const char *control_address(const struct control *control);
// One message for each follower, with `plan` if the order launches, or its masks if it finishes.
void control_send_order(struct control *control, struct step_order order,
                        const struct step_plan *plan);
struct acknowledgement control_await_acknowledgement(struct control *control, int rank);

// For a follower. An order to launch comes with its plan, and one to finish adds the masks to that.
// False once the leader says stop.
bool control_await_order(struct control *control, struct step_order *order, struct step_plan *plan);
// Returns at once if the order to stop has come already.
void control_await_stop(struct control *control);
void control_acknowledge(struct control *control, struct acknowledgement acknowledgement);
