// Builds one GenerateResponse.
#pragma once

#include "proto/inference.pb-c.h"
#include "worker/request/request.h"

// Keeps a message with every alternative well under the 4 MiB that clients accept by default.
enum { REPLY_MAX_RESULTS = 2048 };

struct reply {
  Lockstep__V1__GenerateResponse message;
  Lockstep__V1__Usage usage;
  struct reply_entry *entries;
  size_t entry_count, capacity;
};

// Starts a message for some or all of `output`.
void reply_init(struct reply *reply, const struct request_output *output);
void reply_free(struct reply *reply);

bool reply_is_full(const struct reply *reply);
bool reply_is_empty(const struct reply *reply);

void reply_add_score(struct reply *reply, const struct token_result *score);
void reply_add_token(struct reply *reply, const struct token_result *token, bool with_logprob);

// Makes it the last message, if `end` has a finish reason.
void reply_set_end(struct reply *reply, enum request_end end, int prompt_tokens,
                   int completion_tokens, int cached_tokens);
