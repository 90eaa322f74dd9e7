// Executes step plans on the toy model with the state that a real rank keeps: page tables, paged
// cells, and each slot's sampled id, penalties and drafts. It clears no more of that than a real
// rank does.
#pragma once

#include "worker/step/step.h"

struct toy_rank;

// Drafts the token at `position` for the request that has `seed`, or gives NO_TOKEN to draft none.
struct toy_drafter {
  int32_t (*guess)(void *context, uint64_t seed, int position);
  void *context;
};

struct toy_rank *toy_rank_create(struct step_limits limits, int page_count);
void toy_rank_set_drafter(struct toy_rank *rank, struct toy_drafter drafter);
void toy_rank_free(struct toy_rank *rank);

// Asserts that the plan is well formed and within the limits.
void toy_rank_launch(struct toy_rank *rank, const struct step_plan *plan);

// Runs the outputs of a plan with masks, which its launch has left out.
void toy_rank_finish(struct toy_rank *rank, const struct step_plan *plan);

// The result of the oldest step in flight, valid until the next launch.
struct step_result toy_rank_collect(struct toy_rank *rank);

// The round that a row of `plan` is, or NULL.
const struct step_round *toy_round_of(const struct step_plan *plan, const struct step_row *row);
