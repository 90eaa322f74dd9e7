// lockstep bench control: what sending a plan to every rank and hearing back costs, with no model.
#include <stdio.h>
#include <time.h>

#include "kernels/kernels.h"
#include "worker/base/clock.h"
#include "worker/cli/commands.h"
#include "worker/cli/output.h"
#include "worker/group/team.h"

enum { WARM_STEPS = 100 };

struct bench {
  int batch, step_count;
  bool prints_json;
};

#define AT(field) offsetof(struct bench, field)

static const struct option OPTIONS[] = {
    {"--batch", "N", OPTION_INTEGER, AT(batch), 1, KERNELS_MAX_DECODES, "sequences in a plan"},
    {"--steps", "N", OPTION_INTEGER, AT(step_count), 1, 1e7, "steps to time"},
    {"--json", "", OPTION_FLAG, AT(prints_json), 0, 0, "print a line of JSON"},
};

static double cpu_time_s(void) {
  return (double)clock() / CLOCKS_PER_SEC;
}

static void run_steps(struct team *team, struct step_plan *plan, int count) {
  for (int step = 0; step < count; step++, plan->number++) {
    control_send_order(team->control, (struct step_order){.launches = true, .collects = true},
                       plan);
    for (int rank = 1; rank < team->options.rank_count; rank++)
      ASSERT(control_await_acknowledgement(team->control, rank).number == plan->number);
  }
}

static void lead(const struct bench *bench, struct team *team) {
  struct step_plan plan = {0};
  for (int row = 0; row < bench->batch; row++) {
    array_push(&plan.rows, (struct step_row){.slot = row, .token_count = 1});
    array_push(&plan.tokens, NO_TOKEN);
    array_push(&plan.outputs, (struct step_output){.row = row, .scored_id = NO_TOKEN});
  }
  run_steps(team, &plan, WARM_STEPS);
  double started_s = clock_now_s(), cpu_started_s = cpu_time_s();
  run_steps(team, &plan, bench->step_count);
  double step_us = (clock_now_s() - started_s) / bench->step_count * 1e6;
  double cpu_us = (cpu_time_s() - cpu_started_s) / bench->step_count * 1e6;
  step_plan_free(&plan);
  int rank_count = team->options.rank_count;
  if (bench->prints_json)
    output_json(json_pack("{si si sf sf}", "tp", rank_count, "batch", bench->batch, "round_trip_us",
                          step_us, "leader_cpu_us", cpu_us));
  else
    printf("--tp %d, batch %d: a step's round trip takes %.0f us, and %.0f us of rank 0's CPU\n",
           rank_count, bench->batch, step_us, cpu_us);
}

static void follow(struct team *team) {
  struct step_plan plan = {0};
  for (struct step_order order; control_await_order(team->control, &order, &plan);)
    control_acknowledge(team->control, (struct acknowledgement){.number = plan.number});
  step_plan_free(&plan);
}

bool bench_control_command(const struct invocation *invocation, struct error *error) {
  struct bench bench = {.batch = 32, .step_count = 2000};
  struct group_options options;
  struct option_set sets[] = {OPTION_SET(OPTIONS, &bench),
                              group_options_init(&options, NEEDS_NO_MODEL)};
  if (!options_parse(invocation, sets, COUNT_OF(sets), error) || !team_find_place(&options, error))
    return false;
  struct team team;
  bool is_formed = team_form(&team, &options, invocation->argv, error);
  if (is_formed && team.rank == 0) lead(&bench, &team);
  if (is_formed && team.rank != 0) follow(&team);
  return team_leave(&team, is_formed, error);
}
