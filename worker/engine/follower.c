#include "worker/engine/follower.h"

void follower_run(struct rank *rank, struct control *control) {
  struct step_plan plan = {0};
  for (enum control_order order; (order = control_await_order(control, &plan)) != ORDER_STOP;) {
    if (order == ORDER_LAUNCH) rank_launch(rank, &plan);
    if (order == ORDER_LAUNCH && rank_steps_in_flight(rank) < STEPS_IN_FLIGHT) continue;
    struct step_result result = rank_collect(rank);
    control_acknowledge(control, (struct acknowledgement){result.number, result.checksum,
                                                          rank_counters(rank).graph_replays});
  }
  step_plan_free(&plan);
}
