// The model's tokens, by id and by text.
#pragma once

#include <jansson.h>

#include "worker/base/tokens.h"
#include "worker/text/span.h"

struct vocabulary_entry {
  uint32_t offset, size; // Of its text, in `texts`. Real files have an empty token.
  bool exists, special;
};

struct vocabulary {
  struct bytes texts;
  struct ARRAY_OF(struct vocabulary_entry) entries; // By id; added tokens too.
  size_t model_token_count, longest_bytes;

  struct vocabulary_slot *slots; // A hash table of the model's tokens.
  size_t slot_mask;
  uint64_t seed; // Unknown to a file's author, who so cannot make its tokens collide.
};

// Fills in a zeroed vocabulary from the model's "vocab". It must be freed even after an error.
bool vocabulary_read(struct vocabulary *vocabulary, const json_t *model, struct error *error);
void vocabulary_free(struct vocabulary *vocabulary);

// The id of one of the model's tokens, or NO_TOKEN.
int32_t vocabulary_find(const struct vocabulary *vocabulary, struct span text);

// Sets what `id` decodes from. It has no effect on vocabulary_find.
void vocabulary_set_text(struct vocabulary *vocabulary, int32_t id, struct span text, bool special);

// Gives the text of `id`, unless it has no token, or a special one and not `keep_special`.
bool vocabulary_text(const struct vocabulary *vocabulary, int32_t id, bool keep_special,
                     struct span *text);

// The number of slots, less one, of a hash table for `count` items: at most half are taken.
static inline size_t hash_table_mask(size_t count) {
  size_t slots = 2;
  while (slots < 2 * count) slots *= 2;
  return slots - 1;
}
