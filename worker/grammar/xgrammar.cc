#include "worker/grammar/xgrammar.h"

#include <cstdio>
#include <cstring>
#include <xgrammar/matcher.h>

struct xg_compiler {
  xgrammar::GrammarCompiler inner;
};

struct xg_grammar {
  xgrammar::CompiledGrammar inner;
};

struct xg_matcher {
  xgrammar::GrammarMatcher inner;
};

xg_compiler *xg_compiler_create(const char *bytes, const size_t *ends, size_t token_count) {
  std::vector<std::string> tokens;
  for (size_t i = 0, start = 0; i < token_count; start = ends[i++])
    tokens.emplace_back(bytes + start, ends[i] - start);
  xgrammar::TokenizerInfo vocabulary(tokens, xgrammar::VocabType::RAW, std::nullopt,
                                     /*stop_token_ids=*/std::vector<int32_t>());
  return new xg_compiler{{vocabulary, /*max_threads=*/1, /*cache_enabled=*/false}};
}

void xg_compiler_free(xg_compiler *compiler) {
  delete compiler;
}

xg_grammar *xg_compile(xg_compiler *compiler, const char *ebnf, size_t size, char *why,
                       size_t why_size) try {
  return new xg_grammar{compiler->inner.CompileGrammar(std::string(ebnf, size))};
} catch (const std::exception &failure) {
  snprintf(why, why_size, "%s", failure.what());
  return nullptr;
}

size_t xg_grammar_bytes(const xg_grammar *grammar) {
  return grammar->inner.MemorySizeBytes();
}

xg_grammar *xg_grammar_share(const xg_grammar *grammar) {
  return new xg_grammar(*grammar);
}

void xg_grammar_free(xg_grammar *grammar) {
  delete grammar;
}

xg_matcher *xg_matcher_create(const xg_grammar *grammar) {
  return new xg_matcher{{grammar->inner}};
}

void xg_matcher_free(xg_matcher *matcher) {
  delete matcher;
}

void xg_matcher_fill(xg_matcher *matcher, uint32_t *mask, size_t word_count) try {
  int64_t shape = static_cast<int64_t>(word_count);
  DLTensor tensor{mask, {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &shape, nullptr, 0};
  matcher->inner.FillNextTokenBitmask(&tensor);
} catch (const std::exception &) {
  memset(mask, 0, word_count * sizeof *mask);
}

bool xg_matcher_accept(xg_matcher *matcher, int32_t id) try {
  return matcher->inner.AcceptToken(id);
} catch (const std::exception &) {
  return false;
}

// The library throws only if there is no such token.
void xg_matcher_undo(xg_matcher *matcher) {
  matcher->inner.Rollback(1);
}
