// Splits a model's reply into reasoning, content and tool calls as it streams. The pieces, once
// neighbours of one kind are joined, do not depend on where the stream is cut.
//
// Reasoning counts only at the start of a reply. A call is given whole, when it has ended, and only
// if it is well formed and names one of the request's tools: any other text is content. Nothing is
// dropped but the markers of reasoning and of calls, and the white space around them.
#pragma once

#include "worker/chat/calls/syntax.h"

enum piece_kind { PIECE_REASONING, PIECE_CONTENT, PIECE_CALL };

struct reply_piece {
  enum piece_kind kind;
  const char *text; // Never empty, and not NUL-terminated. Of a call, its arguments: a JSON object.
  size_t text_bytes;
  const char *name; // Of a call's tool.
};

struct reply_listener {
  void (*take)(void *context, const struct reply_piece *piece); // Borrows the piece.
  void *context;
};

struct reply_parser;

// `tools` is OpenAI's list of {"function": {"name", "parameters"}}, or NULL. The parser keeps a
// reference to it.
struct reply_parser *reply_parser_create(struct reply_syntax syntax, json_t *tools,
                                         struct reply_listener listener);
void reply_parser_free(struct reply_parser *parser);

// Takes whole characters of UTF-8, and gives the listener what no later text can change. Time is
// linear in the reply.
void reply_parser_push(struct reply_parser *parser, const char *text, size_t size);

// Ends the reply, for whatever reason, and gives the listener all that was held back.
void reply_parser_finish(struct reply_parser *parser);
