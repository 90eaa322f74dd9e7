// The "pre_tokenizer" of tokenizer.json: cuts a text into the words that no token may cross, and
// spells them as the vocabulary does.
#pragma once

#include "worker/text/component.h"

// A zeroed one is empty. Release it with words_free.
struct words {
  struct bytes text;              // All words, end to end.
  struct ARRAY_OF(uint32_t) ends; // Of each word, in `text`.
  bool opens_text;                // The first word is at the very start of what the user gave.
};

static inline struct span words_at(const struct words *words, size_t index) {
  size_t start = index ? words->ends.items[index - 1] : 0;
  return span_between(span_of(&words->text), start, words->ends.items[index]);
}

void words_free(struct words *words);

struct pre_tokenizer ARRAY_OF(struct pre_tokenizer_step);

// Fills in a zeroed pre-tokenizer, which must be freed even after an error.
bool pre_tokenizer_read(struct pre_tokenizer *pre_tokenizer, const json_t *root,
                        struct error *error);
void pre_tokenizer_free(struct pre_tokenizer *pre_tokenizer);

// Overwrites `words` with those of `text`; none of them is empty.
bool pre_tokenizer_apply(const struct pre_tokenizer *pre_tokenizer, struct span text,
                         bool opens_text, struct words *words, struct error *error);
