// A group's perplexity over a text of any length.
#pragma once

#include "worker/group/group.h"

// Scores each of `ids` but the first, in windows of `window` tokens. A window starts afresh, from
// the last token of the one before. `tap`, if it has a function, gets each position's logits.
bool perplexity_measure(struct group *group, const struct token_ids *ids, int window,
                        struct logits_tap tap, double *perplexity, struct error *error);
