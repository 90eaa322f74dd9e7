// Compiles grammars for one model's vocabulary, and keeps the latest. Any thread may call it.
#pragma once

#include "worker/grammar/source.h"
#include "worker/request/constraint.h"

enum { GRAMMAR_CACHE_BYTES = 256 << 20, GRAMMAR_CACHE_ENTRIES = 1024 };

struct grammar_compiler;
struct grammar;

// This is quick: the vocabulary is read for the first grammar. The compiler borrows the tokenizer,
// and must outlive its grammars, though not their constraints.
struct grammar_compiler *grammar_compiler_create(const struct tokenizer *tokenizer, int vocab_size,
                                                 struct reply_syntax syntax, size_t cache_bytes);
void grammar_compiler_free(struct grammar_compiler *compiler);

// Never waits for a compilation. Returns NULL if the grammar is not in the cache.
struct grammar *grammar_find(struct grammar_compiler *compiler,
                             const struct grammar_source *source);
// May take seconds. Returns NULL on error.
struct grammar *grammar_compile(struct grammar_compiler *compiler,
                                const struct grammar_source *source, struct error *error);
void grammar_free(struct grammar *grammar);

// A constraint at the start of the text. It allows `end_ids` where that may end, and nowhere else.
struct constraint *grammar_start(const struct grammar *grammar, const struct token_ids *end_ids);
