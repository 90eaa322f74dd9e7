// Finds a model's folder: a local path, else the Hugging Face cache, else a download into it.
// Honours HF_TOKEN, HF_HOME, HF_HUB_CACHE, HF_ENDPOINT and HF_HUB_OFFLINE.
#pragma once

#include "worker/base/error.h"

// The files that the caller needs; combine them with |.
enum hub_files { HUB_CONFIG = 1, HUB_TOKENIZER = 2, HUB_WEIGHTS = 4, HUB_ADAPTER = 8 };

// Takes the value of --model, or NULL if none was given. Returns the folder, to be freed, or NULL
// on error. A local folder is returned unchecked. A hub model that has no tokenizer is no error
// here. Asked for HUB_CONFIG, one that is a PEFT adapter with no config.json gives the adapter's
// files in place of the config and the weights. A hub name is OWNER/NAME or OWNER/NAME@REVISION;
// once cached, a revision stays at its commit and needs no network.
char *hub_resolve(const char *model, unsigned files, struct error *error);
