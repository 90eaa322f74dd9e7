// The configs of draft heads, as their makers publish them, with the layers' settings beside their
// own; and as `speculators` does, with those in a section.
#pragma once

#include "worker/model/config.h"

// Each reads a head for `target` into a zeroed config, and refuses one that does not fit it by the
// field that differs. They change `file`.
typedef void draft_head_reader(struct settings file, const char *folder,
                               const struct model_config *target, struct model_config *config);
draft_head_reader draft_head_read_eagle, draft_head_read_dflash, draft_head_read_dspark;
