// What a rank does on SIGTERM, SIGINT or SIGHUP. The last two stay ignored if they were at the
// start, as under nohup.
//
// A follower passes the signal on to the leader and steps on; until it has joined, it just exits.
// The leader has every follower exit with 0, and then dies of the signal. So it does of SIGPIPE.
#pragma once

#include <stdbool.h>

struct control;

// Call it before any other thread starts.
void stop_signal_catch(bool is_leader);

// For a server, before stop_signal_catch: a signal is its usual end, so its leader exits with 0.
void stop_signal_expect(void);

// From now on the leader keeps a signal for stop_signal_await, so that it can drain.
void stop_signal_defer(void);
void stop_signal_await(void);

// For control_open and control_close, which gives NULL.
void stop_signal_set_control(struct control *control);
