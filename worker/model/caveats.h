// Settings of config.json that are not applied, although some other program applies them. A model
// that has one opens, and the user is told.
#pragma once

#include "worker/model/config.h"
#include "worker/model/family.h"

// Given the rest of `config`, sets its `caveats`.
void caveats_read(struct settings file, const struct family *family, struct model_config *config);
