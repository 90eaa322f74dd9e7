// Token ids to text, one token at a time, in whole characters of valid UTF-8.
#pragma once

#include "worker/text/stop_filter.h"
#include "worker/text/tokenizer.h"

struct detokenizer;

// Starts a text that follows `prompt`, so that the two read on naturally; the prompt may be empty.
// An id that the tokenizer lacks adds no text, nor does a special token unless `keep_special`.
struct detokenizer *detokenizer_create(const struct tokenizer *tokenizer, const int32_t *prompt,
                                       size_t prompt_count, bool keep_special);
// Another text that follows the same prompt. `fresh` has had no token since.
struct detokenizer *detokenizer_copy(const struct detokenizer *fresh);
void detokenizer_free(struct detokenizer *detokenizer);

// Names the filter that the text goes to. A run of byte-fallback tokens then ends as soon as it
// holds a stop string, such as Llama 2's newline, rather than at the next token of another kind.
void detokenizer_watch(struct detokenizer *detokenizer, struct stop_filter *filter);

// Appends to `text` the characters that no later token can change.
void detokenizer_push(struct detokenizer *detokenizer, int32_t id, struct bytes *text);

// Appends the whole characters that are held back, which later tokens then leave as they are.
void detokenizer_release(struct detokenizer *detokenizer, struct bytes *text);

// The spelling of a special token that this text leaves out. NULL for any other id.
const char *detokenizer_hidden_spelling(const struct detokenizer *detokenizer, int32_t id,
                                        size_t *size);

// Appends the bytes that one token stands for in the middle of a text. They need not be UTF-8.
void detokenizer_spell(const struct tokenizer *tokenizer, int32_t id, bool keep_special,
                       struct bytes *bytes);

// Ends the text: appends what was held back, an unfinished character as U+FFFD.
void detokenizer_flush(struct detokenizer *detokenizer, struct bytes *text);
