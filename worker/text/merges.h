// The model's "merges": which neighbouring tokens become one, and how early.
#pragma once

#include "worker/text/vocabulary.h"

struct merge {
  int32_t left, right, result;
  uint32_t rank; // Counted from 1; the lowest is applied first. 0: these two do not merge.
};

struct merges {
  struct merge *slots; // A hash table.
  size_t slot_mask;
  uint64_t seed;
  // Whether any merge joins a token that ends in the first byte to one that begins with the second.
  bool joins[256][256];
};

// Fills in a zeroed table, which must be freed even after an error.
bool merges_read(struct merges *merges, const json_t *model, const struct vocabulary *vocabulary,
                 struct error *error);
void merges_free(struct merges *merges);

// Never NULL: see `rank`.
const struct merge *merges_find(const struct merges *merges, int32_t left, int32_t right);
