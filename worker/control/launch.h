// A process's place in its group: from its options, else from what its launcher has set.
//
// A launcher starts P processes for N ranks. Each becomes the first of N/P ranks, and spawns the
// rest of them.
#pragma once

#include "worker/control/control.h"

enum { LAUNCH_ADDRESS_BYTES = HOST_NAME_BYTES + 8, LAUNCH_DEFAULT_PORT = 29555 };

// What has not been given is 0, or -1 for `process`, or NULL.
struct launch_options {
  int rank_count, process_count, process;
  const char *leader;  // HOST or HOST:PORT.
  int lone_rank_count; // The default for a process that has been started alone.
};

struct launch {
  int rank_count, process_count;
  int rank;
  char leader_host[HOST_NAME_BYTES]; // An IPv6 address has its brackets.
  char leader_address[LAUNCH_ADDRESS_BYTES];
  char listen_address[LAUNCH_ADDRESS_BYTES]; // What the leader binds, to be reached there.
  bool is_on_loopback;
  bool is_first_on_host;   // As far as the launcher says.
  bool is_launchers_child; // Of one that leaves its children running when it is killed.
};

bool launch_find(struct launch_options given, struct launch *launch, struct error *error);

// From now on, losing its parent is a SIGTERM to this process.
void launch_watch_parent(void);

// Whether a host, as in HOST:PORT, is spelled as this machine's loopback.
bool launch_is_loopback(const char *host);
