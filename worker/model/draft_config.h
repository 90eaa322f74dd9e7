// The config of a model that is to draft for another.
#pragma once

#include "worker/model/config.h"

// As model_config_load, for a whole model or a draft head. It refuses other kinds of drafter by
// name, and one that does not fit the `target` by the field that differs.
bool draft_config_load(const char *folder, const struct model_config *target,
                       struct model_config *config, struct error *error);

// Whether the config in `folder` is that of anything but a whole model.
bool draft_config_is_head(const char *folder);

// The most drafts that it can make in a round.
int draft_config_most_drafts(const struct model_config *config);

// The tokens of the one pass in which a block drafter makes so many. 0 for any other drafter.
int draft_config_block_tokens(const struct model_config *config, int draft_count);
