// Where a run of byte-fallback tokens is not valid UTF-8, the `tokenizers` library turns every byte
// of it into U+FFFD, those of whole characters before the fault too. So a run waits for its end.
#include "worker/text/detokenizer.h"

#include <ctype.h>

#include "worker/text/byte_alphabet.h"
#include "worker/text/tokenizer_parts.h"

#define REPLACEMENT_CHARACTER SPAN("\xef\xbf\xbd")

struct detokenizer {
  const struct vocabulary *vocabulary;
  const struct decoder *decoder;
  bool keep_special;
  struct stop_filter *watched; // Or NULL.

  bool has_tokens, is_past_first_piece;
  int32_t strips_left;
  char unfinished[4]; // The bytes so far of one character.
  size_t unfinished_size;
  struct bytes run; // The whole characters so far of a valid run of byte-fallback tokens.
  bool in_broken_run;
  struct bytes replaced, decoded;
};

static struct span replace_marks(struct detokenizer *detokenizer, struct span piece) {
  const struct decoder *decoder = detokenizer->decoder;
  if (decoder->mark.size == 0) return piece;
  bool is_first = !detokenizer->is_past_first_piece || decoder->mark_scope == MARKS_IN_TEXT;
  detokenizer->replaced.count = 0;
  span_replace(&detokenizer->replaced, piece, affix_span(&decoder->mark),
               decoder->drops_first_marks && is_first ? SPAN("") : affix_span(&decoder->space));
  return span_of(&detokenizer->replaced);
}

// Appends whole characters, less what the decoder strips from the start of the text.
static void emit(struct detokenizer *detokenizer, struct span characters, struct bytes *text) {
  if (detokenizer->decoder->mark_scope != MARKS_IN_TOKENS)
    characters = replace_marks(detokenizer, characters);
  struct span strip = affix_span(&detokenizer->decoder->strip);
  for (; detokenizer->strips_left > 0 && span_starts_with(characters, strip);
       detokenizer->strips_left--)
    characters = span_after(characters, strip.size);
  if (characters.size > 0) detokenizer->strips_left = 0;
  span_append(text, characters);
}

void detokenizer_release(struct detokenizer *detokenizer, struct bytes *text) {
  if (detokenizer->run.count > 0) emit(detokenizer, span_of(&detokenizer->run), text);
  detokenizer->run.count = 0;
}

static void finish_character(struct detokenizer *detokenizer, struct bytes *text) {
  struct bytes *run = &detokenizer->run;
  size_t seen_bytes = run->count;
  array_append(run, detokenizer->unfinished, detokenizer->unfinished_size);
  detokenizer->unfinished_size = 0;
  if (!detokenizer->decoder->byte_fallback ||
      (detokenizer->watched &&
       stop_filter_foresee(detokenizer->watched, run->items, run->count, seen_bytes)))
    detokenizer_release(detokenizer, text);
}

// Byte fallback gives a U+FFFD for each byte of the run, byte level one for the character.
static void abandon_character(struct detokenizer *detokenizer, struct bytes *text) {
  size_t count = detokenizer->run.count + detokenizer->unfinished_size;
  if (count > 1 && !detokenizer->decoder->byte_fallback) count = 1;
  for (size_t i = 0; i < count; i++) emit(detokenizer, REPLACEMENT_CHARACTER, text);
  detokenizer->run.count = detokenizer->unfinished_size = 0;
}

// Whether `byte` may come next in valid UTF-8: no overlong form, surrogate or value past U+10FFFF.
static bool may_follow(const struct detokenizer *detokenizer, uint8_t byte) {
  if (detokenizer->unfinished_size == 0) return byte < 0x80 || (byte >= 0xc2 && byte <= 0xf4);
  uint8_t lead = detokenizer->unfinished_size == 1 ? (uint8_t)detokenizer->unfinished[0] : 0;
  if ((lead == 0xe0 && byte < 0xa0) || (lead == 0xf0 && byte < 0x90)) return false;
  if ((lead == 0xed && byte > 0x9f) || (lead == 0xf4 && byte > 0x8f)) return false;
  return byte >= 0x80 && byte <= 0xbf;
}

static void push_byte(struct detokenizer *detokenizer, uint8_t byte, struct bytes *text) {
  if (!may_follow(detokenizer, byte)) {
    abandon_character(detokenizer, text);
    detokenizer->in_broken_run = detokenizer->decoder->byte_fallback;
  }
  if (detokenizer->in_broken_run || !may_follow(detokenizer, byte)) {
    emit(detokenizer, REPLACEMENT_CHARACTER, text);
    return;
  }
  detokenizer->unfinished[detokenizer->unfinished_size++] = (char)byte;
  if (detokenizer->unfinished_size == span_character_bytes(detokenizer->unfinished[0]))
    finish_character(detokenizer, text);
}

// Whether `token` has the form "<0x0A>".
static bool is_byte_token(struct span token) {
  return token.size == strlen("<0x0A>") && span_starts_with(token, SPAN("<0x")) &&
         isxdigit((uint8_t)token.start[3]) && isxdigit((uint8_t)token.start[4]) &&
         token.start[5] == '>';
}

static uint8_t byte_of_token(struct span token) {
  return (uint8_t)strtol(token.start + strlen("<0x"), NULL, 16);
}

void detokenizer_push(struct detokenizer *detokenizer, int32_t id, struct bytes *text) {
  const struct decoder *decoder = detokenizer->decoder;
  struct span token;
  if (!vocabulary_text(detokenizer->vocabulary, id, detokenizer->keep_special, &token)) return;
  if (decoder->joins_with_spaces && detokenizer->has_tokens) emit(detokenizer, SPAN(" "), text);
  if (decoder->mark_scope == MARKS_IN_TOKENS) {
    detokenizer->is_past_first_piece = detokenizer->has_tokens;
    token = replace_marks(detokenizer, token);
  }

  if (decoder->byte_level) {
    detokenizer->decoded.count = 0;
    byte_alphabet_decode(&detokenizer->decoded, token);
    for (size_t i = 0; i < detokenizer->decoded.count; i++)
      push_byte(detokenizer, (uint8_t)detokenizer->decoded.items[i], text);
  } else if (decoder->byte_fallback && is_byte_token(token)) {
    push_byte(detokenizer, byte_of_token(token), text);
  } else {
    detokenizer_flush(detokenizer, text);
    detokenizer->is_past_first_piece = detokenizer->has_tokens;
    emit(detokenizer, token, text);
    detokenizer->is_past_first_piece = true;
  }
  detokenizer->has_tokens = true;
}

const char *detokenizer_hidden_spelling(const struct detokenizer *detokenizer, int32_t id,
                                        size_t *size) {
  struct span token;
  if (vocabulary_text(detokenizer->vocabulary, id, detokenizer->keep_special, &token) ||
      !vocabulary_text(detokenizer->vocabulary, id, true, &token))
    return NULL;
  *size = token.size;
  return token.start;
}

void detokenizer_spell(const struct tokenizer *tokenizer, int32_t id, bool keep_special,
                       struct bytes *bytes) {
  const struct decoder *decoder = &tokenizer->decoder;
  struct span token;
  if (!vocabulary_text(&tokenizer->model.vocabulary, id, keep_special, &token)) return;
  if (decoder->joins_with_spaces) span_append(bytes, SPAN(" "));
  struct detokenizer midway = {.decoder = decoder, .is_past_first_piece = true};
  if (decoder->mark_scope == MARKS_IN_TOKENS) token = replace_marks(&midway, token);
  if (decoder->byte_level)
    byte_alphabet_decode(&midway.decoded, token);
  else if (decoder->byte_fallback && is_byte_token(token))
    array_push(&midway.decoded, (char)byte_of_token(token));
  else
    span_append(&midway.decoded, token);
  token = span_of(&midway.decoded);
  span_append(bytes,
              decoder->mark_scope == MARKS_IN_TOKENS ? token : replace_marks(&midway, token));
  array_free(&midway.decoded);
  array_free(&midway.replaced);
}

void detokenizer_flush(struct detokenizer *detokenizer, struct bytes *text) {
  if (detokenizer->unfinished_size > 0) abandon_character(detokenizer, text);
  detokenizer_release(detokenizer, text);
  detokenizer->in_broken_run = false;
}

struct detokenizer *detokenizer_create(const struct tokenizer *tokenizer, const int32_t *prompt,
                                       size_t prompt_count, bool keep_special) {
  struct detokenizer *detokenizer = NEW(struct detokenizer, 1);
  detokenizer->vocabulary = &tokenizer->model.vocabulary;
  detokenizer->decoder = &tokenizer->decoder;
  detokenizer->keep_special = keep_special;
  detokenizer->strips_left = tokenizer->decoder.strip_count;

  // The prompt's text is dropped. What stays is whether the text has begun, and half a character.
  struct bytes dropped = {0};
  for (size_t i = 0; i < prompt_count; i++) {
    dropped.count = 0;
    detokenizer_push(detokenizer, prompt[i], &dropped);
  }
  detokenizer_release(detokenizer, &dropped);
  array_free(&dropped);
  return detokenizer;
}

struct detokenizer *detokenizer_copy(const struct detokenizer *fresh) {
  ASSERT(fresh->run.count == 0);
  struct detokenizer *copy = NEW(struct detokenizer, 1);
  *copy = *fresh;
  copy->run = copy->replaced = copy->decoded = (struct bytes){0};
  return copy;
}

void detokenizer_watch(struct detokenizer *detokenizer, struct stop_filter *filter) {
  detokenizer->watched = filter;
}

void detokenizer_free(struct detokenizer *detokenizer) {
  if (!detokenizer) return;
  array_free(&detokenizer->run);
  array_free(&detokenizer->replaced);
  array_free(&detokenizer->decoded);
  free(detokenizer);
}
