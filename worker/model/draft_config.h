// The config of a model that is to draft for another.
#pragma once

#include "worker/model/config.h"

// As model_config_load. Refuses by name a drafter that is not a whole model, and one whose
// vocabulary is not the `target`'s.
bool draft_config_load(const char *folder, const struct model_config *target,
                       struct model_config *config, struct error *error);
