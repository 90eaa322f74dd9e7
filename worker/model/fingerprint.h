// Short digests by which ranks tell that they have the same model, however its files are laid out.
#pragma once

#include "worker/model/checkpoint.h"

// Of the settings that the forward pass uses.
uint64_t fingerprint_config(const struct model_config *config);

// Of every vector, and a sample from each matrix's middle. Reading all would take as long as
// loading.
bool fingerprint_weights(const struct model_config *config, const struct checkpoint *checkpoint,
                         uint64_t *fingerprint, struct error *error);
