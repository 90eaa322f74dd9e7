// Private to this package: a rank's streams, and the messages that have arrived on each.
#pragma once

#include <pthread.h>

#include "proto/control.pb-c.h"
#include "worker/control/control.h"
#include "worker/rpc/rpc.h"

typedef Lockstep__Control__Message ControlMessage;
#define CONTROL_MESSAGE LOCKSTEP__CONTROL__MESSAGE__INIT
#define MESSAGE_KIND(name) LOCKSTEP__CONTROL__MESSAGE__KIND_##name

// A CPU rank's sums for one step can overtake its acknowledgement of the step before.
enum lane { LANE_DATA, LANE_STEPS, LANE_COUNT };

// The stream to one rank.
struct link {
  struct control *control;
  int rank;
  struct member member;
  struct rpc_call *call; // Held; NULL until the rank joins.
  bool closed;
  struct ARRAY_OF(ControlMessage *) lanes[LANE_COUNT];
};

struct control {
  struct control_options options;
  struct rpc_server *server;   // The leader's.
  struct rpc_channel *channel; // A follower's.
  pthread_mutex_t lock;
  pthread_cond_t changed;
  struct link *links; // By rank. A follower uses only the first.
  bool stopping;
};

// The handlers of a stream whose context is its link.
void link_on_message(void *context, struct rpc_call *call, void *incoming);
void link_on_close(void *context, struct rpc_call *call, enum rpc_code code, const char *why);

// Waits for the lane's next message, which the caller frees.
ControlMessage *link_receive(struct link *link, enum lane lane);

// To every follower that has joined, or to the leader.
void link_send_to_all(struct control *control, const ControlMessage *message);
