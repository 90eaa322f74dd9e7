// A query's output as it has come so far, in terms that every dialect can write.
#pragma once

#include "worker/api/openai/query.h"
#include "worker/chat/calls/parser.h"
#include "worker/serve/sink.h"

// A run of reasoning or of content, or one whole call, whose text is its arguments.
struct block {
  enum piece_kind kind;
  struct bytes text;
  char *name;             // Of a call's tool.
  char id[CALL_ID_BYTES]; // Of a call.
  size_t call_index;      // Among its choice's calls.
};

// Where the next token starts in a completion's text.
struct text_place {
  size_t echo_bytes, characters;
};

struct choice {
  size_t index; // In the reply, where the choices of each prompt are neighbours.
  const struct query *query;
  const struct prompt *prompt;
  struct ARRAY_OF(struct block) blocks;
  size_t call_count;
  int completion_tokens, cached_tokens;

  enum request_end end;
  struct bytes stop_string; // That has ended it, or else empty.
  int32_t stop_token;       // Likewise, or else NO_TOKEN.

  // Private.
  struct reply_parser *parser;
  struct token_results scores, tokens; // Of a whole reply that shows them.
  bool has_begun;
  struct text_place place;
};

// A stretch of one choice: what a part has added, or all of it.
struct news {
  const struct choice *choice;
  bool is_first;
  size_t first_block, old_bytes; // The blocks from there on have new text, the first past so much.
  const struct token_result *scores, *tokens;
  size_t score_count, token_count;
  struct text_place *place; // For the dialect to move.
};

// The new text of a block, from `first_block` on. It is never empty.
const char *news_text(const struct news *news, size_t block, size_t *size);

static inline bool news_opens_block(const struct news *news, size_t block) {
  return block > news->first_block || news->old_bytes == 0;
}

struct usage {
  size_t prompt_tokens, cached_tokens, completion_tokens;
  size_t drafted_tokens, accepted_tokens;
};

enum { REPLY_ID_BYTES = 64 };

struct reply {
  const struct service *service;
  struct query query;
  char id[REPLY_ID_BYTES];
  int64_t created_s; // Since 1970.
  struct ARRAY_OF(struct choice) choices;
  struct usage usage;
  size_t event_count; // For a dialect that numbers its events.
};

// Makes the choices of a query that has been prepared.
void reply_begin(struct reply *reply);
void reply_free(struct reply *reply);

// The news borrows the part.
struct news reply_add_part(struct reply *reply, size_t prompt, const struct part *part);

// All of a choice that was not streamed.
struct news reply_whole_choice(struct reply *reply, size_t index);

// Roughly, the size of a whole reply.
size_t reply_estimate_bytes(const struct reply *reply);
