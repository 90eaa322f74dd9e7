// Whether a checkpoint can take the place of the one that a group serves, whose config is built
// into its buffers, its graphs and the requests that wait.
#pragma once

#include "worker/model/checkpoint.h"

// Both refuse by name a setting in which `next` differs from `served`.
bool successor_check_model(const struct model_config *served, const struct model_config *next,
                           struct error *error);
bool successor_check_generation(const struct generation_settings *served,
                                const struct generation_settings *next, struct error *error);

// Refuses what a training run leaves once it has diverged. That spreads through whole tensors, so
// this reads only the vectors, and a sample of each matrix.
bool successor_check_finite(const struct model_config *config, const struct checkpoint *checkpoint,
                            struct error *error);
