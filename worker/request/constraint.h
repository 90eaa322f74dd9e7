// A rule on which tokens a request may generate, such as a grammar. The engine knows it only by
// these calls, which come from one thread at a time. A mask may be asked for twice in one state.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct constraint {
  // Writes all CEIL_DIV(vocab_size, 32) words of `mask`, for the model's vocab_size: bit id % 32 of
  // word id / 32 is set if that id may come next. The end ids are set where the text may end.
  void (*fill_mask)(struct constraint *constraint, uint32_t *mask);
  // Takes the token that was drawn. False if it was not allowed, which fails the request.
  bool (*accept)(struct constraint *constraint, int32_t id);
  // Takes back the last token that it has accepted, up to MAX_DRAFTS in a row.
  void (*undo)(struct constraint *constraint);
  // Whether it has taken an end id. The request ends there, even one that ignores such ids.
  bool (*has_ended)(const struct constraint *constraint);
  // May be called on any thread.
  void (*free)(struct constraint *constraint);
};
