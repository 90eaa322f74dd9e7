// How long a rank's steps take. A step begins when it is launched, or when the one before it ends.
// A profiler sees each as a numbered range, from its launch until it has been collected.
#pragma once

#include "worker/base/clock.h"
#include "worker/base/trace.h"
#include "worker/rank/rank.h"

struct step_timer {
  double began_s;
  uint64_t launched, collected, ranges[STEPS_IN_FLIGHT];
};

// Call it before rank_launch.
static inline void step_timer_launch(struct step_timer *timer, const struct rank *rank) {
  if (rank_steps_in_flight(rank) == 0) timer->began_s = clock_now_s();
  uint64_t number = timer->launched++;
  timer->ranges[number % STEPS_IN_FLIGHT] = trace_begin("step", number);
}

// Call it after rank_collect, for the time of that step.
static inline double step_timer_collect(struct step_timer *timer) {
  trace_end(timer->ranges[timer->collected++ % STEPS_IN_FLIGHT]);
  double began_s = timer->began_s;
  timer->began_s = clock_now_s();
  return timer->began_s - began_s;
}
