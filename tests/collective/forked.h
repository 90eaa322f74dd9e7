// Ranks as child processes, whose transport is memory that they share.
#pragma once

#include "collective/transport.h"

// Returns the worst of the statuses that `run` gives them.
int forked_run(int rank_count, int (*run)(struct transport ranks));
