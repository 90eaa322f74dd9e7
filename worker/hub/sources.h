// The folders that a model is put together from: its base, and any adapter.
#pragma once

#include "worker/hub/hub.h"

struct model_sources {
  char *base, *adapter; // The latter may be NULL.
  // Each is the adapter where that has the file, and otherwise the base.
  const char *tokenizer, *generation;
};

// Takes the values of --model and --adapter, either of which may be NULL, and the `files` that are
// needed of the base. A `model` that is an adapter alone leads to the base that it names. Free
// the sources after an error too.
bool sources_resolve(const char *model, const char *adapter, unsigned files,
                     struct model_sources *sources, struct error *error);
void sources_free(struct model_sources *sources);

// The folder that tells this model from others with the same base.
static inline const char *sources_top(const struct model_sources *sources) {
  return sources->adapter ? sources->adapter : sources->base;
}

// Warns of files in the folders that a user may expect to be used, and are not.
void sources_log_unused(const struct model_sources *sources);
