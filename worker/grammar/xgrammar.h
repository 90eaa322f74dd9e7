// The little of xgrammar that we use, for C. No exception comes through it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct xg_compiler; // These two may be shared between threads.
struct xg_grammar;
struct xg_matcher; // It keeps its grammar alive.

// Token i is the bytes from `ends[i - 1]` to `ends[i]`. An empty one is never allowed.
struct xg_compiler *xg_compiler_create(const char *bytes, const size_t *ends, size_t token_count);
void xg_compiler_free(struct xg_compiler *compiler);

// Returns NULL, with the reason in `why`, if the library refuses the grammar.
struct xg_grammar *xg_compile(struct xg_compiler *compiler, const char *ebnf, size_t size,
                              char *why, size_t why_size);
size_t xg_grammar_bytes(const struct xg_grammar *grammar);
struct xg_grammar *xg_grammar_share(const struct xg_grammar *grammar);
void xg_grammar_free(struct xg_grammar *grammar);

struct xg_matcher *xg_matcher_create(const struct xg_grammar *grammar);
void xg_matcher_free(struct xg_matcher *matcher);
// Writes a bit for each token. Where the library fails, none is set.
void xg_matcher_fill(struct xg_matcher *matcher, uint32_t *mask, size_t word_count);
bool xg_matcher_accept(struct xg_matcher *matcher, int32_t id);
// Takes back the last token that it has accepted.
void xg_matcher_undo(struct xg_matcher *matcher);

#ifdef __cplusplus
}
#endif
