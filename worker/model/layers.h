// How a model's layers differ from one another: which have a window, and which have no RoPE.
#pragma once

#include "worker/model/config.h"
#include "worker/model/family.h"

// Given layer_count, fills in `windows` and `lacks_rope`.
void layers_read(struct settings file, const struct family *family, struct model_config *config);
