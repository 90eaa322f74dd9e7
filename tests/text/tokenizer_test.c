// Encoding, and the loading of good and bad files.
#include "tests/text/fixture.h"

#include "worker/base/numbers.h"

#define METASPACE(scheme)                                                                          \
  "{'normalizer': null, 'pre_tokenizer': {'type': 'Metaspace', 'replacement': '▁', 'split': "    \
  "false, 'prepend_scheme': '" scheme "'}}"
#define SPLIT(regex)                                                                               \
  "{'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex': '" regex "'}}" \
  "}"
#define ADDED(tokens) "{'normalizer': null, 'added_tokens': [" tokens "]}"
#define NESTED(step) "{'type': 'Sequence', 'normalizers': [" step "]}"
#define FOUR(step) step "," step "," step "," step

// Takes over the tokenizer.
static void assert_encodes(struct tokenizer *tokenizer, const char *text, bool special,
                           const int32_t *expected, size_t count) {
  struct token_ids ids = {0};
  array_push(&ids, BOS); // What is there must stay, and not count as the text's BOS.
  struct error error;
  if (!tokenizer_encode(tokenizer, text, strlen(text), special, &ids, &error))
    fail_msg("%s", error.message);
  assert_int_equal(ids.count, 1 + count);
  assert_int_equal(ids.items[0], BOS);
  for (size_t i = 0; i < count; i++) assert_int_equal(ids.items[1 + i], expected[i]);
  array_free(&ids);
  tokenizer_free(tokenizer);
}

static void assert_ids(const char *changes, const char *text, const int32_t *ids, size_t count) {
  assert_encodes(fixture_load(SENTENCEPIECE, changes), text, false, ids, count);
}

static void assert_text_refused(const char *changes, const char *text, const char *message) {
  struct tokenizer *tokenizer = fixture_load(SENTENCEPIECE, changes);
  struct token_ids ids = {0};
  struct error error;
  assert_false(tokenizer_encode(tokenizer, text, strlen(text), true, &ids, &error));
  assert_input_error(&error, message);
  assert_int_equal(ids.count, 0);
  tokenizer_free(tokenizer);
}

static void merges_go_by_rank_as_strings_or_pairs(void **state) {
  (void)state;
  assert_ids("{}", "ab abc", IDS(MARK_AB, MARK, A, BC));
  assert_ids("{'model': {'merges': [['b', 'c'], ['a', 'b'], ['▁', 'ab']]}}", "ab abc",
             IDS(MARK_AB, MARK, A, BC));
  assert_ids("{'model': {'merges': ['#version: 0.2', 'a b', 'b c']}}", "abc", IDS(MARK, AB, C));
}

static void ignore_merges_takes_a_whole_word(void **state) {
  (void)state;
  assert_ids("{'normalizer': null}", "abc", IDS(A, BC));
  assert_ids("{'normalizer': null, 'model': {'ignore_merges': true}}", "abc", IDS(ABC));
  assert_ids("{'normalizer': null, 'model': {'ignore_merges': true}}", "abca", IDS(A, BC, A));
}

static void metaspace_and_a_prepend_normalizer_differ(void **state) {
  (void)state;
  assert_ids("{}", " a</s>b", IDS(MARK, MARK, A, EOS, MARK, B));
  assert_ids(METASPACE("always"), " a</s>b", IDS(MARK, A, EOS, MARK, B));
  assert_ids(METASPACE("first"), "a</s>b", IDS(MARK, A, EOS, B));
  assert_ids(METASPACE("first"), "</s>b", IDS(EOS, B));
  assert_ids(METASPACE("never"), "a b", IDS(A, MARK, B));
}

static void other_characters_become_bytes_or_unknown(void **state) {
  (void)state;
  assert_ids("{}", "€\n", IDS(MARK, EURO_BYTE_1, EURO_BYTE_2, EURO_BYTE_3, NEWLINE_BYTE));
  assert_ids("{}", "xyaz", IDS(MARK, UNKNOWN, A, UNKNOWN));
  assert_ids("{'model': {'fuse_unk': false}}", "xy", IDS(MARK, UNKNOWN, UNKNOWN));
  assert_ids("{'model': {'byte_fallback': false}}", "€", IDS(MARK, UNKNOWN));
  assert_ids("{'model': {'unk_token': null}}", "xc", IDS(MARK, C));
  assert_text_refused("{'model': {'unk_token': '?'}}", "x", "unk_token");
}

static void byte_level_splits_words_and_spells_bytes(void **state) {
  (void)state;
  assert_encodes(fixture_load(BYTE_LEVEL, "{}"), "ab   b", true, IDS(AB, TWO_MARKS, MARK, B));
  assert_encodes(fixture_load(BYTE_LEVEL, "{'pre_tokenizer': {'use_regex': false}}"), "€a", true,
                 IDS(EURO_START, EURO_END));
  // U+180E, which the vocabulary lacks, is not white space: so it takes the second space along.
  assert_encodes(fixture_load(BYTE_LEVEL, "{}"), "  \u180e", true, IDS(MARK, MARK));
}

static void nfc_orders_and_composes_marks(void **state) {
  (void)state;
  const char *nfc = "{'normalizer': {'type': 'NFC'}, 'model': {'vocab': {'ậ': 15, '가': 16}}}";
  assert_ids(nfc, "ba\u0302\u0323b", IDS(B, 15, B));
  assert_ids(nfc, "\u1100\u1161\u11a7", IDS(16, UNKNOWN));
}

static void there_is_one_bos(void **state) {
  (void)state;
  assert_encodes(fixture_load(SENTENCEPIECE, "{}"), "", true, IDS(BOS));
  assert_encodes(fixture_load(SENTENCEPIECE, "{}"), "ab", true, IDS(BOS, MARK_AB));
  assert_encodes(fixture_load(SENTENCEPIECE, "{}"), "<s>ab", true, IDS(BOS, MARK_AB));
  assert_encodes(fixture_load(SENTENCEPIECE, "{}"), "ab<s>", true, IDS(BOS, MARK_AB, BOS));
}

static void a_template_may_end_the_text(void **state) {
  (void)state;
  const char *with_eos = "{'post_processor': {'single': [{'Sequence': {'id': 'A'}},"
                         " {'SpecialToken': {'id': '</s>'}}]}}";
  assert_encodes(fixture_load(SENTENCEPIECE, with_eos), "ab", true, IDS(MARK_AB, EOS));
}

static void added_tokens_obey_their_flags(void **state) {
  (void)state;
  assert_ids(ADDED("{'content': '<a'}, {'content': '<ab>'}"), "<ab><ab",
             IDS(FIRST_ADDED + 1, FIRST_ADDED, B));
  assert_ids(ADDED("{'content': '|', 'lstrip': true}"), "a \n|\n",
             IDS(A, FIRST_ADDED, NEWLINE_BYTE));
  assert_ids(ADDED("{'content': '|', 'rstrip': true}"), "\n|\u3000\na",
             IDS(NEWLINE_BYTE, FIRST_ADDED, A));
  assert_ids(ADDED("{'content': 'ca', 'single_word': true}"), "cab\nca",
             IDS(C, AB, NEWLINE_BYTE, FIRST_ADDED));
  assert_ids("{'added_tokens': [{'content': 'c', 'normalized': true}]}", "a cb",
             IDS(MARK, A, C, B));
  assert_ids("{'added_tokens': [{'content': 'c', 'normalized': false}]}", "a cb",
             IDS(MARK, A, MARK, C, MARK, B));
}

static void harmless_differences_change_nothing(void **state) {
  (void)state;
  char *json = fixture_json(SENTENCEPIECE, "{'note': '\\u0000', 'truncation': {'max_length': 1}}");
  char *saved = string_format("\xef\xbb\xbf%s\r\n", json);
  char *folder = fixture_folder("tokenizer.json", saved);
  fixture_add_file(folder, "tokenizer_config.json",
                   "{\"model_max_length\": 1000000000000000019884624838656, "
                   "\"add_bos_token\": false, \"add_eos_token\": true}");
  struct error error;
  struct tokenizer *tokenizer = tokenizer_load(folder, &error);
  assert_non_null(tokenizer);
  assert_encodes(tokenizer, "ab", true, IDS(BOS, MARK_AB));
  fixture_remove(folder);
  free(saved);
  free(json);
}

static struct tokenizer *load_with_config(const char *config, struct error *error) {
  char *json = fixture_json(SENTENCEPIECE, "{}"), *folder = fixture_folder("tokenizer.json", json);
  fixture_add_file(folder, "tokenizer_config.json", config);
  struct tokenizer *tokenizer = tokenizer_load(folder, error);
  fixture_remove(folder);
  free(json);
  return tokenizer;
}

static void the_config_adds_only_the_tokens_that_are_missing(void **state) {
  (void)state;
  struct error error;
  struct tokenizer *tokenizer =
      load_with_config("{\"model_max_length\": Infinity, \"added_tokens_decoder\": {"
                       "\"100\": {\"content\": \"<y>\", \"special\": true},"
                       "\"15\": {\"content\": \"<x>\", \"special\": true},"
                       "\"2\": {\"content\": \"</s>\", \"special\": true, \"rstrip\": true}}}",
                       &error);
  assert_non_null(tokenizer);
  assert_encodes(tokenizer, "<y><x></s> ", false,
                 IDS(FIRST_ADDED + 1, FIRST_ADDED, EOS, MARK, MARK));

  assert_null(load_with_config("{\"added_tokens_decoder\": {\"15\": 7}}", &error));
  assert_input_error(&error, "added token 15 of tokenizer_config.json: \"content\"");
  assert_null(load_with_config("{", &error));
  assert_input_error(&error, "tokenizer_config.json: invalid JSON");
}

static void bad_text_is_refused(void **state) {
  (void)state;
  assert_text_refused("{}", "ab\xe2\x82", "UTF-8 at byte 2");
  assert_text_refused("{}", "\xed\xa0\x80", "UTF-8 at byte 0");
  assert_text_refused(SPLIT("(a|aa)+$"), "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab",
                      "regex");
  assert_text_refused("{'normalizer': " NESTED(FOUR("{'type': 'Replace', 'pattern': {'String': "
                                                    "'a'}, 'content': 'aaaaaaaa'}")) "}",
                      "a", "times longer");
}

static void a_missing_or_broken_file_gets_a_remedy(void **state) {
  (void)state;
  static const char *const cases[][3] = {
      {"tokenizer.model", "", "backend_tokenizer.save('tokenizer.json')"},
      {"config.json", "{}", "has no tokenizer.json"},
      {"tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"tokenizer.json", "{\"model\": {\"vocab\": {\"a", "tokenizer.json: invalid JSON"},
      {"tokenizer.json", "{}", "tokenizer.json: model: \"vocab\""},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    char *folder = fixture_folder(cases[i][0], cases[i][1]);
    struct error error;
    assert_null(tokenizer_load(folder, &error));
    assert_input_error(&error, cases[i][2]);
    fixture_remove(folder);
  }
}

static const char *const REFUSALS[][2] = {
    {"{'model': {'type': 'Unigram'}}", "model: Unigram: not supported"},
    {"{'model': {'dropout': 0.1}}", "dropout"},
    {"{'model': {'end_of_word_suffix': '</w>'}}", "end_of_word_suffix: not supported"},
    {"{'model': {'vocab': {'a': -1}}}", "the id of \"a\""},
    {"{'model': {'vocab': {'a': 1e30}}}", "limit of 2097152"},
    {"{'model': {'vocab': {'a': 4.5}}}", "whole number"},
    {"{'model': {'merges': null}}", "\"merges\" must be a list"},
    {"{'model': {'merges': ['a b', 'ab']}}", "merges[1]: not a pair"},
    {"{'model': {'merges': ['c a']}}", "\"ca\" is not in the vocabulary"},
    {"{'added_tokens': [{'id': 3}]}", "added_tokens[0]: \"content\""},
    {"{'normalizer': {'normalizers': [{'type': 'Precompiled'}]}}", "normalizer: Precompiled: not"},
    {"{'normalizer': {'normalizers': [7]}}", "no \"type\""},
    {"{'normalizer': {'type': 'Replace', 'pattern': {'Regex': 'a'}}}", "Regex"},
    {"{'normalizer': {'type': 'Replace', 'pattern': {'String': ''}}}", "empty"},
    {"{'normalizer': {'type': 'Prepend', 'prepend': '▁▁▁▁▁▁'}}", "at most 16 bytes"},
    {"{'normalizer': " NESTED(NESTED(NESTED(NESTED(NESTED(""))))) "}", "limit of 4"},
    {"{'normalizer': " NESTED(FOUR(FOUR(FOUR("{'type': 'NFC'}")))) "}", "limit of 16"},
    {"{'pre_tokenizer': {'type': 'Whitespace'}}", "pre_tokenizer: Whitespace: not supported"},
    {"{'pre_tokenizer': {'type': 'Split', 'behavior': 'Other'}}", "behavior \"Other\""},
    {"{'pre_tokenizer': {'type': 'Metaspace', 'replacement': ''}}", "one character"},
    {METASPACE("sometimes"), "prepend_scheme"},
    {SPLIT("(a"), "bad regex"},
    {SPLIT("\\\\h"), "\"\\h\""},
    {SPLIT("[a-z&&b]"), "\"&&\""},
    {SPLIT("a{1,3}+"), "\"}+\""},
    {"{'post_processor': {'type': 'BertProcessing'}}", "post_processor: BertProcessing: not"},
    {"{'post_processor': {'single': []}}", "sequence A once"},
    {"{'post_processor': {'special_tokens': null}}", "no ids for the token \"<s>\""},
    {"{'decoder': {'type': 'WordPiece'}}", "decoder: WordPiece: not supported"},
    {"{'decoder': {'decoders': [{'type': 'Fuse'}, {'type': 'ByteFallback'}]}}",
     "ByteFallback: not"},
    {"{'decoder': {'decoders': [{'type': 'Fuse'}, {'type': 'Strip', 'stop': 1}]}}", "\"stop\""},
};

static void what_is_not_understood_is_refused_by_name(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(REFUSALS); i++) {
    struct error error;
    if (fixture_try_load(SENTENCEPIECE, REFUSALS[i][0], &error))
      fail_msg("accepted %s", REFUSALS[i][0]);
    assert_input_error(&error, REFUSALS[i][1]);
  }
}

// In quadratic time, any of these would outlast the test's time limit.
static void a_megabyte_of_one_thing_is_encoded(void **state) {
  (void)state;
  enum { REPEATS = 1 << 19 };
  static const struct {
    const char *base, *changes, *unit;
    size_t id_count;
  } cases[] = {
      {SENTENCEPIECE, "{}", "ab", REPEATS},
      {SENTENCEPIECE, "{'normalizer': {'type': 'NFC'}}", "\u0301\u0323", 1},
      {BYTE_LEVEL, "{}", "  ", REPEATS},
      {BYTE_LEVEL, "{}", "a1", (size_t)2 * REPEATS},
      {BYTE_LEVEL, "{'added_tokens': [{'content': '  ', 'rstrip': true}]}", "  ", REPEATS},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct tokenizer *tokenizer = fixture_load(cases[i].base, cases[i].changes);
    struct bytes text = {0};
    for (int j = 0; j < REPEATS; j++) array_append(&text, cases[i].unit, strlen(cases[i].unit));
    struct token_ids ids = {0};
    struct error error;
    assert_true(tokenizer_encode(tokenizer, text.items, text.count, false, &ids, &error));
    assert_int_equal(ids.count, cases[i].id_count);
    array_free(&ids);
    array_free(&text);
    tokenizer_free(tokenizer);
  }
}

static void a_text_over_the_count_is_given_up_early(void **state) {
  (void)state;
  enum { REPEATS = 100000, FEW = 1000 };
  static const char *const cases[][2] = {
      {SENTENCEPIECE, "ab"}, {SENTENCEPIECE, "</s>"}, {BYTE_LEVEL, " a"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct tokenizer *tokenizer = fixture_load(cases[i][0], "{}");
    struct bytes text = {0};
    for (int j = 0; j < REPEATS; j++) array_append(&text, cases[i][1], strlen(cases[i][1]));
    struct token_ids all = {0}, exact = {0}, few = {0};
    struct error error;
    assert_true(tokenizer_encode(tokenizer, text.items, text.count, false, &all, &error));
    assert_true(tokenizer_encode_up_to(tokenizer, text.items, text.count, false, all.count, &exact,
                                       &error));
    assert_true(
        tokenizer_encode_up_to(tokenizer, text.items, text.count, false, FEW, &few, &error));
    assert_int_equal(exact.count, all.count);
    assert_memory_equal(exact.items, all.items, all.count * sizeof *all.items);
    assert_in_range(few.count, FEW + 1, 2 * FEW);
    array_free(&all);
    array_free(&exact);
    array_free(&few);
    array_free(&text);
    tokenizer_free(tokenizer);
  }
}

static void only_an_unbroken_run_is_limited(void **state) {
  (void)state;
  enum { BYTES = (1 << 22) + 1 };
  char *text = NEW(char, BYTES + 1);
  memset(text, 'a', BYTES);
  assert_text_refused("{'model': {'vocab': {'aa': 15}, 'merges': ['a a']}}", text,
                      "run of over 4194304");
  struct tokenizer *tokenizer = fixture_load(SENTENCEPIECE, "{}");
  struct token_ids ids = {0};
  struct error error;
  assert_true(tokenizer_encode(tokenizer, text, BYTES, false, &ids, &error));
  assert_int_equal(ids.count, 1 + BYTES);
  array_free(&ids);
  tokenizer_free(tokenizer);
  free(text);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(merges_go_by_rank_as_strings_or_pairs),
      cmocka_unit_test(ignore_merges_takes_a_whole_word),
      cmocka_unit_test(metaspace_and_a_prepend_normalizer_differ),
      cmocka_unit_test(other_characters_become_bytes_or_unknown),
      cmocka_unit_test(byte_level_splits_words_and_spells_bytes),
      cmocka_unit_test(nfc_orders_and_composes_marks),
      cmocka_unit_test(there_is_one_bos),
      cmocka_unit_test(a_template_may_end_the_text),
      cmocka_unit_test(added_tokens_obey_their_flags),
      cmocka_unit_test(harmless_differences_change_nothing),
      cmocka_unit_test(the_config_adds_only_the_tokens_that_are_missing),
      cmocka_unit_test(bad_text_is_refused),
      cmocka_unit_test(a_missing_or_broken_file_gets_a_remedy),
      cmocka_unit_test(what_is_not_understood_is_refused_by_name),
      cmocka_unit_test(a_megabyte_of_one_thing_is_encoded),
      cmocka_unit_test(a_text_over_the_count_is_given_up_early),
      cmocka_unit_test(only_an_unbroken_run_is_limited),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
