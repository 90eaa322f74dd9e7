#include "worker/grammar/compiler.h"

#include <pthread.h>
#include <sys/queue.h>

#include "worker/grammar/matcher.h"
#include "worker/text/detokenizer.h"

struct entry {
  struct bytes ebnf;
  struct xg_grammar *compiled;
  size_t bytes;
  TAILQ_ENTRY(entry) by_use;
};

struct grammar_compiler {
  const struct tokenizer *tokenizer;
  int vocab_size;
  struct reply_syntax syntax;

  pthread_mutex_t start_lock; // These three are constant once they are made.
  struct xg_compiler *inner;
  struct token_ids special_markers;
  struct aliases *aliases;

  pthread_mutex_t lock;              // Guards the cache.
  TAILQ_HEAD(entries, entry) cached; // The latest to be used is first.
  size_t entry_count, held_bytes, max_bytes;
};

struct grammar_compiler *grammar_compiler_create(const struct tokenizer *tokenizer, int vocab_size,
                                                 struct reply_syntax syntax, size_t cache_bytes) {
  struct grammar_compiler *compiler = NEW(struct grammar_compiler, 1);
  *compiler = (struct grammar_compiler){.tokenizer = tokenizer,
                                        .vocab_size = vocab_size,
                                        .syntax = syntax,
                                        .aliases = aliases_create(vocab_size + 1),
                                        .start_lock = PTHREAD_MUTEX_INITIALIZER,
                                        .lock = PTHREAD_MUTEX_INITIALIZER,
                                        .max_bytes = cache_bytes};
  TAILQ_INIT(&compiler->cached);
  return compiler;
}

static void drop_oldest(struct grammar_compiler *compiler) {
  struct entry *entry = TAILQ_LAST(&compiler->cached, entries);
  TAILQ_REMOVE(&compiler->cached, entry, by_use);
  compiler->entry_count--;
  compiler->held_bytes -= entry->bytes;
  xg_grammar_free(entry->compiled);
  array_free(&entry->ebnf);
  free(entry);
}

void grammar_compiler_free(struct grammar_compiler *compiler) {
  while (compiler->entry_count) drop_oldest(compiler);
  xg_compiler_free(compiler->inner);
  array_free(&compiler->special_markers);
  aliases_release(compiler->aliases);
  free(compiler);
}

// Appends nothing for a token that no grammar may allow.
static void spell_token(struct grammar_compiler *compiler, int32_t id, struct bytes *bytes) {
  size_t start = bytes->count;
  detokenizer_spell(compiler->tokenizer, id, false, bytes);
  if (bytes->count > start) {
    for (const char *reserved = GRAMMAR_END STAND_IN_LEAD; *reserved; reserved++)
      if (memchr(bytes->items + start, *reserved, bytes->count - start)) bytes->count = start;
    return;
  }
  detokenizer_spell(compiler->tokenizer, id, true, bytes);
  if (bytes->count > start &&
      reply_syntax_has_marker(compiler->syntax, bytes->items + start, bytes->count - start))
    array_push(&compiler->special_markers, id);
  else
    bytes->count = start;
}

static void read_vocabulary(struct grammar_compiler *compiler) {
  struct bytes bytes = {0}, alias_bytes = {0};
  struct ARRAY_OF(size_t) ends = {0}, alias_ends = {0};
  for (int32_t id = 0; id < compiler->vocab_size; id++) {
    size_t start = bytes.count;
    spell_token(compiler, id, &bytes);
    array_push(&ends, bytes.count);
    for (int is_in_escape = 0; bytes.count > start && is_in_escape <= 1; is_in_escape++)
      if (aliases_add(compiler->aliases, id, bytes.items + start, bytes.count - start, is_in_escape,
                      &alias_bytes))
        array_push(&alias_ends, alias_bytes.count);
  }
  array_push(&bytes, *GRAMMAR_END);
  array_push(&ends, bytes.count);
  for (size_t i = 0; i < alias_ends.count; i++)
    array_push(&ends, bytes.count + alias_ends.items[i]);
  array_append(&bytes, alias_bytes.items, alias_bytes.count);
  compiler->inner = xg_compiler_create(bytes.items, ends.items, ends.count);
  array_free(&bytes);
  array_free(&alias_bytes);
  array_free(&ends);
  array_free(&alias_ends);
}

// Takes over `compiled`.
static struct grammar *wrap(const struct grammar_compiler *compiler,
                            const struct grammar_source *source, struct xg_grammar *compiled) {
  struct grammar *grammar = NEW(struct grammar, 1);
  *grammar = (struct grammar){compiled, compiler->vocab_size, compiler->aliases,
                              source->has_markers ? NULL : &compiler->special_markers};
  return grammar;
}

struct grammar *grammar_find(struct grammar_compiler *compiler,
                             const struct grammar_source *source) {
  struct grammar *grammar = NULL;
  struct entry *entry;
  pthread_mutex_lock(&compiler->lock);
  TAILQ_FOREACH(entry, &compiler->cached, by_use) {
    if (entry->ebnf.count != source->ebnf.count ||
        memcmp(entry->ebnf.items, source->ebnf.items, entry->ebnf.count) != 0)
      continue;
    TAILQ_REMOVE(&compiler->cached, entry, by_use);
    TAILQ_INSERT_HEAD(&compiler->cached, entry, by_use);
    grammar = wrap(compiler, source, xg_grammar_share(entry->compiled));
    break;
  }
  pthread_mutex_unlock(&compiler->lock);
  return grammar;
}

static void keep(struct grammar_compiler *compiler, const struct bytes *ebnf,
                 const struct xg_grammar *compiled) {
  struct entry *entry = NEW(struct entry, 1);
  array_append(&entry->ebnf, ebnf->items, ebnf->count);
  entry->compiled = xg_grammar_share(compiled);
  entry->bytes = ebnf->count + xg_grammar_bytes(compiled);
  pthread_mutex_lock(&compiler->lock);
  TAILQ_INSERT_HEAD(&compiler->cached, entry, by_use);
  compiler->entry_count++;
  compiler->held_bytes += entry->bytes;
  while (compiler->held_bytes > compiler->max_bytes ||
         compiler->entry_count > GRAMMAR_CACHE_ENTRIES)
    drop_oldest(compiler);
  pthread_mutex_unlock(&compiler->lock);
}

struct grammar *grammar_compile(struct grammar_compiler *compiler,
                                const struct grammar_source *source, struct error *error) {
  pthread_mutex_lock(&compiler->start_lock);
  if (!compiler->inner) read_vocabulary(compiler);
  pthread_mutex_unlock(&compiler->start_lock);
  struct grammar *grammar = grammar_find(compiler, source); // Its twin may have come just before.
  if (grammar) return grammar;

  char why[ERROR_MESSAGE_BYTES];
  struct xg_grammar *compiled =
      xg_compile(compiler->inner, source->ebnf.items, source->ebnf.count, why, sizeof why);
  if (!compiled) {
    error_failure(error, "the grammar does not compile: %.*s", (int)strcspn(why, "\n"), why);
    return NULL;
  }
  keep(compiler, &source->ebnf, compiled);
  return wrap(compiler, source, compiled);
}

void grammar_free(struct grammar *grammar) {
  if (grammar) xg_grammar_free(grammar->compiled);
  free(grammar);
}
