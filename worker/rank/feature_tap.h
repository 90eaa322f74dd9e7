// A draft head's features: a projection of the hidden states that enter some of its target's
// layers. Every step keeps them in the KV pages, so that a head can read a backlog as any draft
// model does.
#pragma once

#include "kernels/allotter.h"
#include "kernels/speculation.h"
#include "worker/rank/forward.h"

struct feature_tap {
  const struct forward *head;
  const struct speculation *op;
  void *norms[DRAFT_HEAD_MAX_FEATURES]; // NULL unless the head norms each feature.
  void *features;                       // [token][hidden_size]; the head's to use after the step.
};

// For steps of up to `token_count` tokens. It keeps `head` and `op`.
struct feature_tap feature_tap_create(struct allotter *allotter, int token_count,
                                      const struct forward *head, const struct speculation *op);
bool feature_tap_load(const struct feature_tap *tap, const struct checkpoint *checkpoint,
                      struct error *error);

// Queues what is due as the target's `hidden` states enter `layer`.
void feature_tap_queue(const struct feature_tap *tap, const struct batch *batch, const void *hidden,
                       int layer);
