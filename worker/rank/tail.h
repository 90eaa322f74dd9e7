// A step's tail: from each rank's logits to the batch's results, the same on all ranks.
#pragma once

#include "worker/rank/forward.h"

void tail_queue(const struct forward *forward, const struct forward_step *step);
