// Private to this package: a rank's streams, and the messages that have arrived on each.
#pragma once

#include <pthread.h>

#include "proto/control.pb-c.h"
#include "worker/base/version.h"
#include "worker/control/control.h"
#include "worker/control/wire_digest.h"

typedef Lockstep__Control__Message ControlMessage;
#define CONTROL_MESSAGE LOCKSTEP__CONTROL__MESSAGE__INIT
#define MESSAGE_KIND(name) LOCKSTEP__CONTROL__MESSAGE__KIND_##name

// Ranks join only their like. Two builds of one version may differ in what they send; see BUILD.
#define LINK_VERSION LOCKSTEP_VERSION "+" WIRE_DIGEST

#define JOIN_PATH "/lockstep.control.Control/Join"

// A wait to join is logged after this long, and again each time that it has doubled.
#define JOIN_NOTICE_S 2.0
#define JOIN_POLL_S 0.05
#define JOIN_MAX_PAUSE_S 0.5 // Between a follower's knocks.

// A CPU rank's sums for one step can overtake its acknowledgement of the step before.
enum lane { LANE_DATA, LANE_STEPS, LANE_COUNT };

// The stream to one rank.
struct link {
  struct control *control;
  int rank;
  struct member member;
  struct rpc_call *call; // Held; NULL until the rank joins.
  bool closed;
  bool has_knocked; // The leader's: so the rank hears why, if joining fails.
  struct ARRAY_OF(ControlMessage *) lanes[LANE_COUNT];
};

struct control {
  struct control_options options;
  struct rpc_server *server;   // The leader's.
  struct rpc_channel *channel; // A follower's.
  bool has_failed;             // The polling thread's.

  pthread_mutex_t lock; // Guards the rest.
  pthread_cond_t changed;
  struct link *links; // By rank. A follower uses only the first.
  bool stopping;

  int missing_count;    // Followers that have not joined, as far as this rank knows.
  struct error refusal; // Why joining has failed.
  bool has_joined, may_knock_again;
};

struct rpc_options link_rpc_options(const struct control *control);

// The handlers of a stream whose context is its link.
void link_on_message(void *context, struct rpc_call *call, void *incoming);
void link_on_close(void *context, struct rpc_call *call, enum rpc_code code, const char *why);

// Waits for the lane's next message, which the caller frees.
ControlMessage *link_receive(struct link *link, enum lane lane);

// To every follower that has joined, or to the leader.
void link_send_to_all(struct control *control, const ControlMessage *message);
void link_send_empty_to_all(struct control *control, Lockstep__Control__Message__KindCase kind);

// The two sides of control_open and control_join.
bool reception_open(struct control *control, struct error *error);
bool reception_await(struct control *control, const struct spawned *spawned, struct error *error);
bool joining_await(struct control *control, const struct spawned *spawned, struct error *error);
