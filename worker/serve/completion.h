// One request's output as a client gets it: in parts, with its text, and cut at a stop string.
#pragma once

#include "worker/serve/sink.h"
#include "worker/text/transcript.h"

struct completion;

// Takes over `request`, and `transcript`, which is NULL for no text.
struct completion *completion_create(struct request *request, struct transcript *transcript);
void completion_free(struct completion *completion);

struct request *completion_request(const struct completion *completion);

// Returns whether there is a new part. It is good until the next call, and one that ends it is the
// last to ask for.
bool completion_next(struct completion *completion, struct part *part);

static inline bool part_is_empty(const struct part *part) {
  return !part->score_count && !part->token_count && !part->text_bytes &&
         part->end == REQUEST_RUNNING;
}
