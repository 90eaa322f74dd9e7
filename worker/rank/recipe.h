// The recipe for sharding: which slices of the checkpoint a rank keeps, where, and in what format.
#pragma once

#include "worker/rank/weights.h"

struct recipe {
  const struct model_config *config;
  const struct shard *shard;
  struct precision precision;
  const struct checkpoint *checkpoint; // NULL: the formats are those that the config announces.
  const struct blocks *tried; // Of the same recipe, or NULL. Those that overflow stay plain.
  const void *memory;         // NULL where only sizes are wanted.
};

// Lays the weights out one after another, and fills none.
struct weights recipe_place(const struct recipe *recipe);
