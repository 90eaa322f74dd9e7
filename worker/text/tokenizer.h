// A checkpoint's tokenizer.json: text to token ids, as the `tokenizers` library gives them.
// A loaded tokenizer is immutable, so any number of threads may use it at once.
#pragma once

#include "worker/base/array.h"
#include "worker/base/error.h"

struct tokenizer;

// Reads the tokenizer files in `folder`. Returns NULL on error.
struct tokenizer *tokenizer_load(const char *folder, struct error *error);
void tokenizer_free(struct tokenizer *tokenizer);

// Appends the ids of `text`, or refuses invalid UTF-8. With `add_special_tokens` the model's own
// are put around it, but never a second BOS before a text that starts with one.
bool tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t size,
                      bool add_special_tokens, struct token_ids *ids, struct error *error);

// The same for a text of at most `max_count` ids. Of a longer one it appends more than that many,
// but perhaps not all, which spares most of the time.
bool tokenizer_encode_up_to(const struct tokenizer *tokenizer, const char *text, size_t size,
                            bool add_special_tokens, size_t max_count, struct token_ids *ids,
                            struct error *error);

// The id of the "eos_token" that the files name, or NO_TOKEN.
int32_t tokenizer_eos_id(const struct tokenizer *tokenizer);

// As the vocabulary spells it, which is no shorter than the text that it stands for.
size_t tokenizer_longest_token_bytes(const struct tokenizer *tokenizer);
