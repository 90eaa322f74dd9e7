// From what a request asks of its text to a grammar in EBNF. Every text of the grammar is what was
// asked for; what cannot be held to that is refused. It needs no vocabulary, and is always quick.
//
// xgrammar can read schemas itself, but it passes over keywords that it cannot enforce, drops the
// lengths of a string that has a pattern, and lets control characters into one that has a length.
#pragma once

#include "worker/chat/calls/syntax.h"

enum {
  MAX_SCHEMA_BYTES = 256 << 10, // Of its keys and strings, and two for each value.
  MAX_SCHEMA_DEPTH = 48,        // Lists and objects inside one another.
  MAX_ENUM_VALUES = 1000,       // Of one enum, or a list of choices.
  MAX_PATTERN_BYTES = 2048,
  MAX_LOOKALIKES = 64, // Branches of anyOf or oneOf that start as an earlier one does.
};

// Every grammar ends with this byte, which stands for an end id, and has it nowhere else.
#define GRAMMAR_END "\x04"

// Where a string's characters are counted, JSON's escapes have stand-ins, from the first on. No
// constrained text has a character with their lead byte; Unicode has assigned none of those.
#define ESCAPED_CHARACTERS "\"\\\b\f\n\r\t"
#define ESCAPE_LETTERS "\"\\bfnrt"
#define STAND_IN_LEAD "\xf2"
enum { FIRST_STAND_IN = 0x80000, LAST_STAND_IN = 0xbffff };

struct grammar_source {
  struct bytes ebnf; // Empty if the text is free.
  bool has_markers;  // Of calls or of reasoning, which may be special tokens.
};

// Reads response_format, structured_outputs, vLLM's older guided fields, tools, tool_choice and
// parallel_tool_calls, as a chat over HTTP has them, into a zeroed source. An error names its
// field.
bool grammar_source_read(struct grammar_source *source, const json_t *request,
                         struct reply_syntax syntax, struct error *error);
