// How a draft head's tensors differ from a whole model's: their names, and the few that are no
// module's.
#pragma once

#include "worker/model/config.h"

// Rewrites a tensor's name as a whole model would have it, within `size` bytes. Returns false for
// one that is no module's.
bool draft_tensors_rename(const struct model_config *config, char *name, size_t size);

struct stored;

// As checkpoint_draft_ids and checkpoint_feature_norm.
bool draft_tensors_read_ids(const struct stored *stored, const struct model_config *config,
                            int32_t *ids, struct error *error);
bool draft_tensors_read_norm(const struct stored *stored, const struct model_config *config,
                             int feature, float *values, struct error *error);
