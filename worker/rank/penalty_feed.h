// Sets the penalties of the sequences that a plan admits. Only the tokens that have any travel to
// the device, from pinned memory, so that the host need not wait for the step before.
#pragma once

#include "kernels/allotter.h"
#include "kernels/kernels.h"
#include "worker/step/step.h"

struct penalty_feed {
  int vocab_size;
  struct penalty_entry *staging[STEPS_IN_FLIGHT]; // Pinned, each with room for a vocabulary.
  int *place_of_id; // Where in the staging buffer an id's entry is, if that entry has this id.
};

struct penalty_feed penalty_feed_create(struct allotter *allotter, int vocab_size);
void penalty_feed_free(struct penalty_feed *feed);

// `penalties` is the device's [slot][vocab_size].
void penalty_feed_upload(struct penalty_feed *feed, struct device *device,
                         const struct step_plan *plan, struct penalty_state *penalties);
