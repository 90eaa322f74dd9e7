// Ranks as child processes, whose bootstrap is memory that they share.
#pragma once

#include "collective/bootstrap.h"

// Returns the worst of the statuses that `run` gives them.
int forked_run(int rank_count, int (*run)(struct bootstrap ranks));
