// Finds a group's checkpoint, and makes sure that every rank has the same.
#pragma once

#include "worker/group/group.h"

// Sets the group's sources, config and checkpoint. All ranks do this together.
bool group_open_model(struct group *group, struct error *error);
