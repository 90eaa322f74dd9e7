// A small model that drafts for a rank's own. It is sharded over the same ranks, and runs the same
// forward pass and tail with the same noise. Its KV cache has the same pages and page tables.
#pragma once

#include "kernels/allotter.h"
#include "kernels/speculation.h"
#include "worker/rank/forward.h"
#include "worker/step/step.h"

struct draft_model {
  struct forward forward; // Its collective is the rank's to set.
  struct batch pass;      // The pointers that it does not share with a step's batch.
};

// For a rank with `shard` of its own model. Its passes find their cache through `header`.
struct draft_model *draft_model_create(struct allotter *allotter, const struct step_limits *limits,
                                       const struct model_config *config, const struct shard *shard,
                                       const struct batch_header *header);
// `target` is the rank's own model, whose checksum takes in this one's hidden states too.
bool draft_model_load(struct draft_model *model, const struct checkpoint *checkpoint,
                      const struct forward *target, struct error *error);
void draft_model_free(struct draft_model *model);

// Once `step` has been verified, queues a pass over the plan's backlog, if it has any, and then one
// for each draft. The shapes of those depend only on the count of rounds.
void draft_model_queue(const struct draft_model *model, const struct step_plan *plan,
                       const struct forward_step *step, const struct speculation *op);
