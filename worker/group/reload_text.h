// A reload keeps the group's tokenizer, chat template and generation settings, so it refuses a
// checkpoint with others. They are compared by what they do, since each version of transformers
// saves them differently.
#pragma once

#include "worker/group/group.h"

// For the leader. A folder may lack a tokenizer or a template: trainers often save neither.
// `base` is the folder itself, unless that is an adapter.
bool reload_text_check(const struct group *group, const char *folder, const char *base,
                       const struct model_config *config, struct error *error);
