// The parts of an input: tokenizer.json, tokenizer_config.json, and a text. The text is encoded and
// decoded again, and its bytes are decoded as ids too. Whatever is decoded must be whole characters
// of valid UTF-8.
#include "tests/fuzz/fuzzer.h"
#include "worker/base/log.h"
#include "worker/base/utf8.h"
#include "worker/text/transcript.h"

static void check_piece(struct bytes *piece) {
  ASSERT(utf8_valid_bytes(piece->items, piece->count) == piece->count);
  piece->count = 0;
}

// The first third is the prompt.
static void decode(const struct tokenizer *tokenizer, const struct token_ids *ids, bool special) {
  size_t prompt_count = ids->count / 3;
  struct stop_strings strings = {0};
  stop_strings_add(&strings, "\n\n", strlen("\n\n"));
  stop_strings_add(&strings, "a<s>é", strlen("a<s>é"));
  struct stop_automaton *automaton = stop_automaton_create(&strings);
  struct transcript *transcript =
      transcript_create(detokenizer_create(tokenizer, ids->items, prompt_count, special),
                        (struct transcript_options){automaton, (int)(ids->count % 4), true});
  struct bytes piece = {0};
  bool has_stopped = false;
  for (size_t i = prompt_count; i < ids->count && !has_stopped; i++) {
    has_stopped = transcript_push(transcript, ids->items[i], &piece);
    check_piece(&piece);
  }
  if (!has_stopped) transcript_finish(transcript, &piece);
  check_piece(&piece);
  array_free(&piece);
  transcript_free(transcript);
  stop_automaton_free(automaton);
  stop_strings_free(&strings);
}

static void exercise(const struct tokenizer *tokenizer, struct input text, bool special) {
  struct token_ids ids = {0};
  struct error error;
  size_t size = special ? utf8_valid_bytes(text.start, text.size) : text.size;
  if (!tokenizer_encode(tokenizer, text.start, size, special, &ids, &error)) check_refusal(&error);
  for (size_t i = 0; i < ids.count; i++) ASSERT(ids.items[i] >= 0);
  decode(tokenizer, &ids, special);

  ids.count = 0;
  for (size_t i = 0; i < text.size; i++) array_push(&ids, (uint8_t)text.start[i]);
  decode(tokenizer, &ids, special);
  array_free(&ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  log_set_level(LOG_ERROR);
  struct input rest = {(const char *)data, size};
  scratch_write("tokenizer.json", input_take_part(&rest));
  scratch_write("tokenizer_config.json", input_take_part(&rest));
  struct error error;
  struct tokenizer *tokenizer = tokenizer_load(scratch_folder(), &error);
  if (!tokenizer) {
    check_refusal(&error);
    return 0;
  }
  exercise(tokenizer, rest, false);
  exercise(tokenizer, rest, true);
  tokenizer_free(tokenizer);
  return 0;
}
