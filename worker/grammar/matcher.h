// What the compiler hands on to the constraints of a grammar.
#pragma once

#include "worker/grammar/aliases.h"
#include "worker/grammar/compiler.h"
#include "worker/grammar/xgrammar.h"

struct grammar {
  struct xg_grammar *compiled;
  int vocab_size; // The library has a token with this id, GRAMMAR_END, and then the aliases.
  struct aliases *aliases;
  const struct token_ids *banned_ids; // Special markers, where the text would not show them.
};
