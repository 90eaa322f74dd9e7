// A projection of random inputs on both twins.
#pragma once

#include "tests/kernels/twins.h"

// `weight` has no values: they are in `values`.
void products_check(struct twins *twins, int tokens, struct matrix weight, struct buffer values,
                    enum projection_finish finish, bool has_norm, bool has_bias);
