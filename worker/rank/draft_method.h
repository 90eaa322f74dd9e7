// What each kind of draft model does in its own way, between the steps that all have alike.
#pragma once

#include "worker/rank/draft_model.h"

// The passes that follow one step. They share their input's memory, and have an output a round.
struct draft_passes {
  const struct batch *step;
  struct forward_step recent; // Over each round's accepted tokens, up to the one last sampled.
  struct forward_step single; // Over each round's latest token or draft.
};

struct draft_method {
  // Queues a pass over tokens of the text: a backlog, or the recent ones.
  void (*read)(const struct draft_model *model, const struct forward_step *pass);
  // After the recent pass and the drafts before, queues what gives this rank's logits of each
  // round's `index`-th draft.
  void (*predict)(const struct draft_model *model, const struct draft_passes *passes, int index);
};

extern const struct draft_method EAGLE_METHOD, BLOCK_METHOD;
