// The cache of compiled grammars, and which tokens a constraint allows beside those of its text.
#include "tests/text/fixture.h"
#include "worker/grammar/compiler.h"

enum { VOCAB_SIZE = 32 }; // So the library's end has a word of its own.

static struct grammar_source source_of(const char *pattern) {
  json_t *request = json_pack("{s{ss}}", "structured_outputs", "regex", pattern);
  struct grammar_source source = {0};
  assert_true(grammar_source_read(&source, request, (struct reply_syntax){0}, &(struct error){0}));
  json_decref(request);
  return source;
}

static struct grammar *compile(struct grammar_compiler *compiler, const char *pattern) {
  struct grammar_source source = source_of(pattern);
  struct grammar *grammar = grammar_compile(compiler, &source, &(struct error){0});
  assert_non_null(grammar);
  array_free(&source.ebnf);
  return grammar;
}

static bool is_cached(struct grammar_compiler *compiler, const char *pattern) {
  struct grammar_source source = source_of(pattern);
  struct grammar *grammar = grammar_find(compiler, &source);
  bool is_found = grammar != NULL;
  grammar_free(grammar);
  array_free(&source.ebnf);
  return is_found;
}

static void the_cache_drops_what_was_used_longest_ago(void **state) {
  struct grammar_compiler *compiler =
      grammar_compiler_create(*state, VOCAB_SIZE, (struct reply_syntax){0}, GRAMMAR_CACHE_BYTES);
  assert_false(is_cached(compiler, "a"));
  grammar_free(compile(compiler, "a"));
  grammar_free(compile(compiler, "b"));
  for (int i = 0; i < GRAMMAR_CACHE_ENTRIES - 1; i++) {
    assert_true(is_cached(compiler, "a"));
    char *pattern = string_format("%d", i);
    grammar_free(compile(compiler, pattern));
    free(pattern);
  }
  assert_false(is_cached(compiler, "b"));
  assert_true(is_cached(compiler, "0"));
  grammar_compiler_free(compiler);
}

static uint32_t mask_of(struct constraint *constraint) {
  uint32_t mask;
  constraint->fill_mask(constraint, &mask);
  return mask;
}

static void a_constraint_outlives_a_cache_that_has_no_room(void **state) {
  struct grammar_compiler *compiler =
      grammar_compiler_create(*state, VOCAB_SIZE, (struct reply_syntax){0}, 100);
  struct grammar *grammar = compile(compiler, "abc?");
  assert_false(is_cached(compiler, "abc?"));
  struct token_ids end_ids = {.items = (int32_t[]){EOS, A}, .count = 2};
  struct constraint *constraint = grammar_start(grammar, &end_ids);
  grammar_free(grammar);
  grammar_compiler_free(compiler);

  assert_int_equal(mask_of(constraint), 1 << AB | 1 << ABC); // An end id is no part of the text.
  assert_false(constraint->accept(constraint, EOS));
  assert_false(constraint->accept(constraint, B));
  assert_true(constraint->accept(constraint, AB));
  assert_int_equal(mask_of(constraint), 1 << C | 1 << EOS | 1 << A);
  assert_false(constraint->has_ended(constraint));
  assert_true(constraint->accept(constraint, A));
  assert_true(constraint->has_ended(constraint));
  constraint->free(constraint);
}

static int load(void **state) {
  *state = fixture_load(SENTENCEPIECE, "{}");
  return 0;
}

static int unload(void **state) {
  tokenizer_free(*state);
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_cache_drops_what_was_used_longest_ago),
      cmocka_unit_test(a_constraint_outlives_a_cache_that_has_no_room),
  };
  return cmocka_run_group_tests(tests, load, unload);
}
