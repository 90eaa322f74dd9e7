// The followers that a leader starts on its own host: this program again, with the same arguments,
// and its place in the group in the environment. They die with the leader, and leave SIGINT and
// SIGTERM to it, so that they step on while it drains.
#pragma once

#include "worker/control/control.h"

enum { SPAWN_TOKEN_BYTES = 33 };

// What a spawned follower is told.
struct spawn_order {
  int rank;
  const char *leader_address, *token, *model_folder;
};

struct spawned ARRAY_OF(int); // The process ids of ranks 1 and up.

// A fresh secret for one group, as text.
void spawn_make_token(char token[SPAWN_TOKEN_BYTES]);

// Starts ranks 1 to `rank_count` - 1. Call it from the main thread: they die when the caller does.
void spawn_followers(struct spawned *spawned, char **argv, int rank_count,
                     struct spawn_order order);

// Fails if a follower has exited.
bool spawn_check(struct spawned *spawned, struct error *error);

// Waits for the followers to exit, and kills those that have not by the deadline. True if all
// exited by themselves with status 0.
bool spawn_reap(struct spawned *spawned, double deadline_s);

// Whether this process is a spawned follower, and if so, its order.
bool spawn_read_order(struct spawn_order *order);
