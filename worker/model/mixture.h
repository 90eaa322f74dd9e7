// What config.json says of a model's experts, and of the layers that have them.
#pragma once

#include "worker/model/config.h"
#include "worker/model/family.h"

// Follows the reading of the sizes, and corrects ffn_size. A dense family's experts are refused.
void mixture_read(struct settings file, const struct family *family, struct model_config *config);
