// The leader's tokenizer and chat template.
#pragma once

#include "worker/group/group.h"

// Loads them while the team is placed, in which time the driver starts. All ranks do this together.
bool group_place_and_load_text(struct group *group, struct error *error);
