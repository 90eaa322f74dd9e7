// Fills a step's masks, on a few threads, so that a full batch has them before its body has run.
#pragma once

#include "worker/base/thread_pool.h"
#include "worker/schedule/scheduler.h"

struct masker {
  int word_count;           // Of one mask.
  struct thread_pool *pool; // NULL until the first mask.
};

// `plan` is the scheduler's newest, and no other step is in flight.
void masker_fill(struct masker *masker, const struct scheduler *scheduler, struct step_plan *plan);
void masker_free(struct masker *masker);
