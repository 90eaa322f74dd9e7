// The modules that a quantised checkpoint's config lists as left in 16 bits.
#pragma once

#include "worker/model/config.h"

// Sets config->quantization.spared, from whichever list `section` has.
void spared_read(struct settings section, struct model_config *config);
