// The connections of a listening port: how many there may be, what they bring, and how they end.
//
// gRPC and libevent offer no say in any of that, and gRPC stops accepting for good once `accept`
// has failed. So this module defines the two socket calls by which they take connections and bytes.
#pragma once

#include <stdint.h>

struct gate;

// Call it between binding `port` and serving it. Connections past `max_connections` are closed at
// once. It raises the limit on open files, and lowers the cap where that leaves too few.
// A gate lasts as long as the process.
struct gate *gate_open(int port, int max_connections);

// What gRPC has read from the port's connections so far.
uint64_t gate_received_bytes(const struct gate *gate);

// Waits until that has passed another MiB, or for gate_wake.
void gate_await_bytes(struct gate *gate);
void gate_wake(struct gate *gate);

// Tells that the peer with this port may have an answer left to read, until that time.
void gate_expect_reader(struct gate *gate, uint16_t peer_port, double until_s);

// Refuses new connections, takes the open ones away from their library, and ends each behind what
// has been written to it. Returns once the peers that may have something left to read have hung
// up, or at the deadline.
void gate_close(struct gate *gate, double deadline_s);

// The port that a socket is bound to. It is 0 for all but a socket of the internet.
int gate_port_of(int descriptor);
