// A fixed run of steps on a small model with random weights, whose scores tell whether some ranks
// compute what others do. It has a prompt step, and decode steps of each kind of kernel and tail.
#pragma once

#include "worker/rank/rank.h"

enum { TRIAL_MAX_SCORES = 96 };

struct trial {
  float logprobs[TRIAL_MAX_SCORES];
  int score_count;
  uint64_t checksum; // Of its last step, which covers them all.
};

// A model that `rank_count` ranks can share, large enough to keep that kind of device busy.
struct model_config trial_config(enum device_kind kind, int rank_count);
struct step_limits trial_limits(void);

// Loads a rank of that model, with its KV cache. Returns NULL on error.
struct rank *trial_load(struct device *device, const struct rank_options *options,
                        struct error *error);

// All ranks make these calls together, once they are connected.
struct trial trial_run(struct rank *rank, bool replays_graphs);
// Of a decode step of one sequence, after a run.
double trial_time_step_s(struct rank *rank, bool replays_graphs);

// The largest difference between two runs' scores. It is infinite if either has one that is not
// finite.
double trial_distance(const struct trial *one, const struct trial *other);
