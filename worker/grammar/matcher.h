// What the compiler hands on to the constraints of a grammar.
#pragma once

#include "worker/grammar/compiler.h"
#include "worker/grammar/xgrammar.h"

struct grammar {
  struct xg_grammar *compiled;
  int vocab_size; // The library has one more token, with this id, that spells GRAMMAR_END.
  const struct token_ids *banned_ids; // Special markers, where the text would not show them.
};
