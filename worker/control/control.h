// The streams between rank 0, the leader, and each other rank, a follower.
//
// They are polled on a thread of their own, so a rank that loads or computes is not taken for dead.
// Losing a stream before the leader says stop is fatal, with a message that names the rank; that is
// what ends the waits below. A follower that is told to stop while it waits for data exits with
// status 1. The calls come from one thread at a time.
#pragma once

#include "worker/base/error.h"
#include "worker/step/step.h"

enum { CONTROL_MAX_RANKS = 256, HOST_NAME_BYTES = 256 };

struct control_options {
  int rank, rank_count;
  const char *leader_address; // Where the leader listens.
  const char *token;          // What admits a rank to the group.
  double rank_timeout_s, join_timeout_s;
};

struct member {
  char host[HOST_NAME_BYTES];
  int pid;
};

struct acknowledgement {
  uint64_t number, checksum, graph_replays;
};

enum control_order { ORDER_LAUNCH, ORDER_COLLECT, ORDER_STOP };

struct control;

// Listens for followers, or joins the leader. Returns NULL on error.
struct control *control_open(const struct control_options *options, struct error *error);

// The leader says stop and waits briefly for its followers to leave. A follower leaves.
void control_close(struct control *control);

// See struct transport; `context` is a struct control.
void control_gather(void *context, const void *own, size_t bytes, void *all);
void control_broadcast(void *context, void *data, size_t bytes);

// Tells the other ranks why this one is about to exit.
void control_report_failure(struct control *control, const char *why);

// For the leader.
const char *control_address(const struct control *control);
// Waits until every follower has joined, or returns the lowest one missing at the deadline, else 0.
int control_await_followers(struct control *control, double deadline_s);
const struct member *control_member(const struct control *control, int rank);
void control_order_launch(struct control *control, const struct step_plan *plan);
void control_order_collect(struct control *control);
struct acknowledgement control_await_acknowledgement(struct control *control, int rank);

// For a follower. An order to launch comes with its plan.
enum control_order control_await_order(struct control *control, struct step_plan *plan);
void control_acknowledge(struct control *control, struct acknowledgement acknowledgement);
