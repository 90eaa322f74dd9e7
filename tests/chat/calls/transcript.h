// A parser's pieces as one text, to compare: «R:reasoning«C:content«NAME:arguments. Each piece is
// checked against the parser's contract on the way.
#pragma once

#include "worker/chat/calls/parser.h"

struct transcript {
  struct reply_parser *parser;
  struct bytes text;
  enum piece_kind last_kind;
  size_t call_count;
};

// The tools are `now`, which has no parameters, and `get`, which has one of each type.
void transcript_start(struct transcript *transcript, struct reply_syntax syntax);

// Finishes and frees the parser. The caller frees the text.
void transcript_finish(struct transcript *transcript);
