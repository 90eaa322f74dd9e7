// The "normalizer" of tokenizer.json: rewrites a text before it is cut into words.
#pragma once

#include "worker/text/component.h"

struct normalizer_step {
  enum { NORMALIZER_NFC, NORMALIZER_PREPEND, NORMALIZER_REPLACE } kind;
  struct affix pattern, content;
};

struct normalizer {
  struct normalizer_step steps[TOKENIZER_MAX_STEPS];
  size_t step_count;
};

// Fills in a zeroed normalizer.
bool normalizer_read(struct normalizer *normalizer, const json_t *root, struct error *error);

// Overwrites `result` with the normal form of `text`.
bool normalizer_apply(const struct normalizer *normalizer, struct span text, struct bytes *result,
                      struct error *error);
