// Answers the lines that a ledger has due, with enough of them open to keep the engine full.
#pragma once

#include "worker/cli/batch/ledger.h"
#include "worker/serve/service.h"

// At most `max_open` lines are in memory. Answers are written as they end, in any order.
bool runner_run(struct service *service, struct ledger *ledger, size_t max_open,
                struct error *error);
