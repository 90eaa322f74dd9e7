// Cuts a template into lexemes, and takes out its comments and the white space that tags strip.
#pragma once

#include "worker/chat/jinja/values/value.h"

enum lexeme_kind {
  LEXEME_END,
  LEXEME_DATA,    // Text outside tags.
  LEXEME_LITERAL, // A string or a number.
  LEXEME_NAME,
  LEXEME_SIGN, // An operator, a bracket, or one of {{ }} {% %}.
};

struct lexeme {
  enum lexeme_kind kind;
  int line;
  struct text text;   // As it is spelled.
  struct value value; // Of data or a literal.
};

// The last is LEXEME_END. They point into memory of the run, not into `source`.
const struct lexeme *lexer_cut(struct run *run, struct text source);

// Both take a literal off `rest` if it starts with one, and else give an absent value.
struct value lexer_take_number(struct run *run, struct text *rest, bool may_be_float);
struct value lexer_take_string(struct run *run, struct text *rest);
