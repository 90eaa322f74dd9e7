// Where a generation's output goes: one call of some transport.
#pragma once

#include "worker/request/request.h"
#include "worker/serve/outcome.h"

// Keeps a message with every alternative well under the 4 MiB that clients accept by default.
enum { PART_MAX_RESULTS = 2048 };

// What has come of one choice since its last part. It has scores or tokens, never both.
struct part {
  size_t choice;
  const struct token_result *scores, *tokens;
  size_t score_count, token_count;
  const char *text, *matched_stop; // The stop string that has ended it, if one has.
  size_t text_bytes, matched_stop_bytes;
  enum request_end end; // Never REQUEST_NO_TOKEN, and REQUEST_CANCELLED only after an abort.

  const struct token_ids *prompt;
  int completion_tokens, cached_tokens; // So far.
  struct draft_totals drafts;           // With the end, and zero before it.
};

struct sink {
  // Has generation_pump called soon. It runs on any thread, with locks held, so it does no more.
  void (*wake)(void *context);

  // The rest run within the transport's own calls of the generation.

  // Whether something that was sent has yet to leave. The transport pumps when all of it has.
  bool (*is_busy)(void *context);
  // May send any number of messages, or keep the part back. It borrows the part.
  void (*send)(void *context, const struct part *part);
  // Ends the call, after what was sent. `why` is empty for OUTCOME_OK, which follows an abort too.
  void (*finish)(void *context, enum outcome outcome, const char *why);

  void *context;
};
