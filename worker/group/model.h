// Finds a group's checkpoint, and makes sure that every rank has the same.
#pragma once

#include "worker/group/group.h"

// Makes the changes that the options call for, in a config as it was read.
bool group_fit_config(const struct group_options *options, struct model_config *config,
                      struct error *error);

// Sets the group's sources, config and checkpoint. All ranks do this together.
bool group_open_model(struct group *group, struct error *error);
