#include "worker/engine/follower.h"

#include "worker/engine/step_timer.h"

void follower_run(struct rank *rank, struct control *control, void (*reload)(void *context),
                  void *context) {
  struct step_plan plan = {0};
  struct step_timer timer = {0};
  for (struct step_order order; control_await_order(control, &order, &plan);) {
    if (order.launches) {
      step_timer_launch(&timer, rank);
      rank_launch(rank, &plan);
    }
    if (order.finishes) rank_finish(rank, &plan);
    if (order.reloads) reload(context);
    if (!order.collects) continue;
    struct step_result result = rank_collect(rank);
    control_acknowledge(control, (struct acknowledgement){result.number, result.checksum,
                                                          rank_counters(rank).graph_replays,
                                                          step_timer_collect(&timer)});
  }
  step_plan_free(&plan);
}
