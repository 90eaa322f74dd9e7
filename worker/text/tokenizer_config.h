// tokenizer_config.json, and the older files beside it: the tokens that they add and name.
#pragma once

#include "worker/text/span.h"

#include <jansson.h>

#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"

// Returns the settings, which are empty where there is no file, or NULL on error. As in
// transformers, one with no "added_tokens_decoder" is completed from special_tokens_map.json and
// added_tokens.json.
json_t *tokenizer_config_read(const char *folder, struct error *error);

// A new list of the special tokens that `config` names, in the form of tokenizer.json's
// "added_tokens" and in the order in which transformers adds them.
json_t *tokenizer_config_special_tokens(const json_t *config);

// The text of a token that is given as a string, or as an object with its flags.
struct span tokenizer_config_token_text(const json_t *token);
