// The ranks that a launched process starts beside itself: this program again, with the same
// arguments, and its place in the group in the environment. They die with that process.
#pragma once

#include "worker/base/array.h"
#include "worker/base/error.h"

// What a spawned rank is told.
struct spawn_order {
  int rank;
  const char *leader_address, *token;
};

struct spawned_rank {
  int rank, pid;
};

struct spawned ARRAY_OF(struct spawned_rank);

// Starts `count` ranks from `order.rank` on. Call it from the main thread: they die with it.
void spawn_ranks(struct spawned *spawned, char **argv, int count, struct spawn_order order);

// Fails if one has failed. One that has been told to stop becomes a SIGTERM to this process.
bool spawn_check(const struct spawned *spawned, struct error *error);

// Waits for them to exit, and kills those that are frozen or have not by the deadline. Fails unless
// all exited by themselves with status 0.
bool spawn_reap(struct spawned *spawned, double deadline_s, struct error *error);

// Whether this process is a spawned rank, and if so, its order.
bool spawn_read_order(struct spawn_order *order);
