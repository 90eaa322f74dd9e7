// Names the settings of tokenizer_config.json by which transformers would give other ids or
// another text than tokenizer.json does.
#pragma once

#include <jansson.h>

#include "worker/text/tokenizer.h"

// `root` is the tokenizer.json that `tokenizer` was read from.
void config_warnings_log(const struct tokenizer *tokenizer, const json_t *root,
                         const json_t *config);
