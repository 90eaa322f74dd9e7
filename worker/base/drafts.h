// Plain data about drafts: guesses at a sequence's next tokens, which one step can check together.
#pragma once

#include <stdint.h>

enum { MAX_DRAFTS = 15 };

// What the device keeps of a slot under speculation. The host gets a copy after each step.
struct draft_state {
  int32_t position;                       // Of the token that was last sampled.
  int32_t verified_count, accepted_count; // Of the drafts that came before these.
  int32_t draft_count, drafts[MAX_DRAFTS];
};

struct draft_totals {
  uint64_t rounds; // That had a draft to verify.
  uint64_t drafted_tokens, accepted_tokens;
};
