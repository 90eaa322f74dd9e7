// Made-up weights, computed on demand, with which a model's activations stay in a healthy range.
#pragma once

#include "worker/model/checkpoint.h"

// As checkpoint_read, for a slice that lies within its weight.
void random_weights_read(const struct model_config *config, struct weight_slice slice,
                         enum dtype dtype, void *out, size_t row_stride_bytes);
