// A follower's loop: executes the leader's plans, and acknowledges each step.
#pragma once

#include "worker/control/control.h"
#include "worker/rank/rank.h"

// Returns when the leader says stop.
void follower_run(struct rank *rank, struct control *control);
