// The "added_tokens" of tokenizer.json: strings found in the text before the model sees it.
#pragma once

#include "worker/text/normalizer.h"
#include "worker/text/trie.h"
#include "worker/text/vocabulary.h"

struct added_token {
  int32_t id;
  bool single_word;    // It does not count as part of a longer word.
  bool lstrip, rstrip; // It swallows the white space before it, after it.
};

struct added_token_set {
  struct trie trie;
  struct ARRAY_OF(struct added_token) by_node; // NO_TOKEN where none ends.
};

struct added_tokens {
  struct added_token_set raw;        // Looked for in the text as given,
  struct added_token_set normalized; // and these in the normal form of what lies between those.
  int32_t eos_id;                    // Of the config's "eos_token", or NO_TOKEN.
};

// Fills in zeroed sets, which must be freed even after an error, and enters the tokens' texts in
// `vocabulary`. `config` is tokenizer_config.json, which may list or name tokens that `root` lacks.
bool added_tokens_read(struct added_tokens *tokens, const json_t *root, const json_t *config,
                       const struct normalizer *normalizer, struct vocabulary *vocabulary,
                       struct error *error);
void added_tokens_free(struct added_tokens *tokens);

// A walk over `text` for the tokens of `set`. The other fields start at zero.
struct added_token_scan {
  const struct added_token_set *set;
  struct span text;
  size_t searched;  // Where the next token may begin.
  size_t consumed;  // Where the next plain text begins.
  size_t space_end; // Of the last white space that was swallowed after a token.
};

// Gives the plain text up to the next token, and that token's id: NO_TOKEN for the text after the
// last one. Returns false once all is given.
bool added_tokens_next(struct added_token_scan *scan, struct span *plain, int32_t *id);
