// The "model" of tokenizer.json: byte-pair encoding of one word at a time.
#pragma once

#include "worker/text/merges.h"

struct bpe {
  struct vocabulary vocabulary;
  struct merges merges;
  bool ignore_merges; // A word that is a token is taken as it is.

  // For a character that is not a token: its bytes' tokens, else the unknown token, else nothing.
  int32_t byte_ids[256];
  int32_t unknown_id;
  bool lacks_unknown; // The file names an unknown token that is not in the vocabulary.
  bool fuse_unknown;
};

// Working memory that one thread keeps from word to word. A zeroed one is ready.
struct bpe_scratch {
  struct ARRAY_OF(struct bpe_symbol) symbols;
  struct ARRAY_OF(uint64_t) queue;
};

// Fills in a zeroed model, which must be freed even after an error.
bool bpe_read(struct bpe *bpe, const json_t *root, struct error *error);
void bpe_free(struct bpe *bpe);

// Appends the ids of `word`, in time n log n. It may stop once `ids` has more than `max_count`.
bool bpe_encode(const struct bpe *bpe, struct span word, size_t max_count,
                struct bpe_scratch *scratch, struct token_ids *ids, struct error *error);
void bpe_scratch_free(struct bpe_scratch *scratch);
