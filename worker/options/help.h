// What a user who is unsure of the options gets to read.
#pragma once

#include "worker/options/options.h"

void help_print(const struct invocation *invocation, const struct option_set *sets,
                size_t set_count);

// Fails with the nearest option to the first `size` bytes of `name`, if one is near.
bool help_refuse_unknown(const struct invocation *invocation, const struct option_set *sets,
                         size_t set_count, const char *name, int size, struct error *error);
