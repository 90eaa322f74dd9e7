// One request's output as a client gets it: in parts, with its text, and cut at a stop string.
#pragma once

#include "proto/inference.pb-c.h"
#include "worker/api/grpc/service.h"

// Keeps a message with every alternative well under the 4 MiB that clients accept by default.
enum { PART_MAX_RESULTS = 2048 };

// The text that is made of the tokens, and in which stop strings are sought.
enum text_kind { TEXT_NONE, TEXT_PLAIN, TEXT_WITH_SPECIAL_TOKENS };

// What has come since the last part. It has scores or tokens, never both.
struct part {
  const struct token_result *scores, *tokens;
  size_t score_count, token_count;
  ProtobufCBinaryData text;
  enum request_end end;
  ProtobufCBinaryData matched_stop; // The stop string that has ended it, if one has.

  const struct token_ids *prompt;
  int completion_tokens, cached_tokens; // So far.
};

struct completion;

// Takes over `request`, which was read from `message`.
struct completion *completion_create(const struct service *service, struct request *request,
                                     const Lockstep__V1__GenerateRequest *message,
                                     enum text_kind text_kind);
void completion_free(struct completion *completion);

// Returns whether there is a new part. It is good until the next call.
bool completion_next(struct completion *completion, struct part *part);

// Has it end soon, with REQUEST_CANCELLED. Any thread may call this.
void completion_cancel(struct completion *completion);

static inline bool part_is_empty(const struct part *part) {
  return !part->score_count && !part->token_count && !part->text.len &&
         part->end == REQUEST_RUNNING;
}
