// What the benchmarks share: made-up prompts, and a summary of times.
#pragma once

#include "worker/base/array.h"

// Appends `count` fresh random ids, so that no prefix is reused, not even from an earlier run.
void workload_add_prompt(struct token_ids *prompt, int count, int vocab_size);

// The value that `share` of the others do not exceed, or 0 of none. Sorts them.
double workload_quantile(double *values, size_t count, double share);
