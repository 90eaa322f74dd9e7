// Ends the process when a step cannot finish: its collective has failed, or it has taken too long.
// A device that waits for a dead peer reports nothing by itself.
#pragma once

#include "collective/collective.h"

struct watchdog;

struct watchdog *watchdog_start(struct collective *collective, double step_timeout_s);
void watchdog_stop(struct watchdog *watchdog);

// Restarts the clock if there is work in flight, and else stops it.
void watchdog_feed(struct watchdog *watchdog, bool busy);
