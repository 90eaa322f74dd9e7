// Streamed decoding. An expected text has a | after each token's part, and then the flush's.
#include "tests/text/fixture.h"

#include "worker/text/detokenizer.h"

#define NO_PROMPT NULL, 0

static void assert_stream(const char *base, bool keep_special, const int32_t *prompt,
                          size_t prompt_count, const int32_t *ids, size_t count,
                          const char *expected) {
  struct tokenizer *tokenizer = fixture_load(base, "{}");
  struct detokenizer *detokenizer =
      detokenizer_create(tokenizer, prompt, prompt_count, keep_special);
  struct bytes text = {0};
  for (size_t i = 0; i < count; i++) {
    detokenizer_push(detokenizer, ids[i], &text);
    array_push(&text, '|');
  }
  detokenizer_flush(detokenizer, &text);
  assert_text(&text, expected);
  array_free(&text);
  detokenizer_free(detokenizer);
  tokenizer_free(tokenizer);
}

static void only_the_start_of_the_whole_text_loses_a_space(void **state) {
  (void)state;
  assert_stream(SENTENCEPIECE, false, NO_PROMPT, IDS(MARK_AB, MARK_AB), "ab| ab|");
  assert_stream(SENTENCEPIECE, false, IDS(BOS), IDS(MARK, MARK_AB), "| ab|");
  assert_stream(SENTENCEPIECE, false, IDS(BOS, A), IDS(MARK_AB), " ab|");
  assert_stream(SENTENCEPIECE, false, IDS(BOS, A, EOS), IDS(MARK_AB), " ab|");
  assert_stream(SENTENCEPIECE, true, IDS(BOS), IDS(MARK_AB), " ab|");
  assert_stream(BYTE_LEVEL, false, NO_PROMPT, IDS(MARK, AB), " |ab|");
}

static void a_split_character_is_held_until_whole(void **state) {
  (void)state;
  assert_stream(SENTENCEPIECE, false, NO_PROMPT,
                IDS(NEWLINE_BYTE, EURO_BYTE_1, EURO_BYTE_2, EURO_BYTE_3, A), "||||\n€a|");
  assert_stream(BYTE_LEVEL, false, NO_PROMPT, IDS(EURO_START, EURO_END), "|€a|");
}

static void a_character_that_the_prompt_began_is_finished(void **state) {
  (void)state;
  assert_stream(SENTENCEPIECE, false, IDS(A, EURO_BYTE_1), IDS(EURO_BYTE_2, EURO_BYTE_3), "||€");
  assert_stream(BYTE_LEVEL, false, IDS(A, EURO_START), IDS(EURO_END), "€a|");
}

static void bad_bytes_become_replacement_characters(void **state) {
  (void)state;
  assert_stream(SENTENCEPIECE, false, NO_PROMPT, IDS(EURO_BYTE_1, EURO_BYTE_2), "||��");
  assert_stream(SENTENCEPIECE, false, NO_PROMPT, IDS(EURO_BYTE_1, A), "|�a|");
  assert_stream(SENTENCEPIECE, false, NO_PROMPT, IDS(EURO_BYTE_2, NEWLINE_BYTE, A, NEWLINE_BYTE),
                "�|�|a||\n");
  assert_stream(BYTE_LEVEL, false, NO_PROMPT, IDS(EURO_END, EURO_START, A, EURO_START),
                "�a||�a||�");
}

static void a_bad_byte_spoils_its_whole_run_but_not_the_prompt(void **state) {
  (void)state;
  assert_stream(SENTENCEPIECE, false, NO_PROMPT, IDS(NEWLINE_BYTE, EURO_BYTE_2, A), "|��|a|");
  assert_stream(SENTENCEPIECE, false, NO_PROMPT, IDS(NEWLINE_BYTE, EURO_BYTE_1), "||��");
  assert_stream(SENTENCEPIECE, false, IDS(NEWLINE_BYTE), IDS(EURO_BYTE_2, MARK_AB), "�| ab|");
  assert_stream(SENTENCEPIECE, false, IDS(NEWLINE_BYTE), IDS(MARK_AB), " ab|");
}

static void assert_stops_at_last(const char *stop, const int32_t *ids, size_t count,
                                 const char *expected) {
  struct tokenizer *tokenizer = fixture_load(SENTENCEPIECE, "{}");
  struct detokenizer *detokenizer = detokenizer_create(tokenizer, NO_PROMPT, false);
  struct stop_strings strings = {0};
  stop_strings_add(&strings, stop, strlen(stop));
  struct stop_automaton *automaton = stop_automaton_create(&strings);
  struct stop_filter filter = {.automaton = automaton};
  detokenizer_watch(detokenizer, &filter);
  struct bytes piece = {0}, text = {0};
  for (size_t i = 0; i < count; i++) {
    piece.count = 0;
    detokenizer_push(detokenizer, ids[i], &piece);
    assert_int_equal(stop_filter_push(&filter, piece.items, piece.count, &text), i + 1 == count);
  }
  assert_text(&text, expected);
  array_free(&piece);
  array_free(&text);
  stop_automaton_free(automaton);
  stop_strings_free(&strings);
  detokenizer_free(detokenizer);
  tokenizer_free(tokenizer);
}

static void a_stop_string_in_a_run_of_bytes_is_not_seen_late(void **state) {
  (void)state;
  assert_stops_at_last("\n", IDS(A, NEWLINE_BYTE), "a");
  assert_stops_at_last("b\n\n", IDS(AB, NEWLINE_BYTE, NEWLINE_BYTE), "a");
  assert_stops_at_last("€", IDS(NEWLINE_BYTE, EURO_BYTE_1, EURO_BYTE_2, EURO_BYTE_3), "\n");
  assert_stops_at_last("\n\n", IDS(NEWLINE_BYTE, EURO_BYTE_2, A, NEWLINE_BYTE, NEWLINE_BYTE),
                       "��a");
}

static void special_tokens_are_skipped_or_kept(void **state) {
  (void)state;
  assert_stream(SENTENCEPIECE, false, NO_PROMPT, IDS(A, EOS, B), "a||b|");
  assert_stream(SENTENCEPIECE, true, NO_PROMPT, IDS(A, EOS, B), "a|</s>|b|");
}

static void an_id_with_no_token_adds_no_text(void **state) {
  (void)state;
  assert_stream(SENTENCEPIECE, true, IDS(-1), IDS(FIRST_ADDED, INT32_MAX, MARK_AB), "||ab|");
  assert_stream(BYTE_LEVEL, true, NO_PROMPT, IDS(EURO_START, 1000, EURO_END), "||€a|");
}

static void a_normalized_token_decodes_to_what_it_matched(void **state) {
  (void)state;
  char *file =
      fixture_json(SENTENCEPIECE, "{'added_tokens': [{'content': '<x>', 'normalized': true},"
                                  " {'content': '</s>', 'normalized': true, 'special': true}]}");
  assert_stream(file, true, IDS(A), IDS(FIRST_ADDED, EOS), " <x>|</s>|");
  assert_stream(file, false, IDS(A), IDS(FIRST_ADDED, EOS), " <x>||");
  free(file);
}

static void an_empty_token_ends_a_run_of_bytes(void **state) {
  (void)state;
  char *file = fixture_json(SENTENCEPIECE, "{'model': {'vocab': {'': 16}}}");
  assert_stream(file, false, NO_PROMPT, IDS(EURO_BYTE_1, 16, NEWLINE_BYTE), "|�||\n");
  assert_stream(file, false, NO_PROMPT, IDS(EURO_BYTE_1, 15, NEWLINE_BYTE), "||��|");
  free(file);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_the_start_of_the_whole_text_loses_a_space),
      cmocka_unit_test(a_split_character_is_held_until_whole),
      cmocka_unit_test(a_character_that_the_prompt_began_is_finished),
      cmocka_unit_test(bad_bytes_become_replacement_characters),
      cmocka_unit_test(a_bad_byte_spoils_its_whole_run_but_not_the_prompt),
      cmocka_unit_test(a_stop_string_in_a_run_of_bytes_is_not_seen_late),
      cmocka_unit_test(special_tokens_are_skipped_or_kept),
      cmocka_unit_test(an_id_with_no_token_adds_no_text),
      cmocka_unit_test(a_normalized_token_decodes_to_what_it_matched),
      cmocka_unit_test(an_empty_token_ends_a_run_of_bytes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
