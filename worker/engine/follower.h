// A follower's loop: obeys the leader's orders, and acknowledges each step that it collects.
#pragma once

#include "worker/control/control.h"
#include "worker/rank/rank.h"

// Returns when the leader says stop. On an order to reload, it calls `reload`.
void follower_run(struct rank *rank, struct control *control, void (*reload)(void *context),
                  void *context);
