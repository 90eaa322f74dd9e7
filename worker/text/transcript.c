#include "worker/text/transcript.h"

struct transcript {
  struct transcript_options options;
  struct detokenizer *detokenizer;
  struct stop_filter filter;
  int token_count;

  struct ARRAY_OF(bool) is_shown; // For each byte that the filter holds back.
  struct bytes piece, released;   // Scratch: on the way into the filter, and out of it.
};

static void begin_seeking(struct transcript *transcript) {
  detokenizer_watch(transcript->detokenizer, &transcript->filter);
}

struct transcript *transcript_create(struct detokenizer *detokenizer,
                                     struct transcript_options options) {
  struct transcript *transcript = NEW(struct transcript, 1);
  *transcript = (struct transcript){
      .options = options, .detokenizer = detokenizer, .filter = {.automaton = options.stops}};
  if (stop_automaton_is_empty(options.stops)) transcript->options.exempt_tokens = 0;
  if (transcript->options.exempt_tokens == 0) begin_seeking(transcript);
  return transcript;
}

void transcript_free(struct transcript *transcript) {
  if (!transcript) return;
  detokenizer_free(transcript->detokenizer);
  array_free(&transcript->is_shown);
  array_free(&transcript->piece);
  array_free(&transcript->released);
  free(transcript);
}

static void show_released(struct transcript *transcript, struct bytes *text) {
  size_t count = transcript->released.count;
  if (count == 0) return;
  bool *is_shown = transcript->is_shown.items;
  for (size_t i = 0; i < count; i++)
    if (is_shown[i]) array_push(text, transcript->released.items[i]);
  transcript->is_shown.count -= count;
  memmove(is_shown, is_shown + count, transcript->is_shown.count * sizeof *is_shown);
  transcript->released.count = 0;
}

// Passes the piece through the filter, and empties it.
static bool filter_piece(struct transcript *transcript, bool is_shown, struct bytes *text) {
  struct bytes *piece = &transcript->piece;
  for (size_t i = 0; i < piece->count; i++) array_push(&transcript->is_shown, is_shown);
  bool has_matched =
      stop_filter_push(&transcript->filter, piece->items, piece->count, &transcript->released);
  piece->count = 0;
  show_released(transcript, text);
  return has_matched;
}

static bool filter_hidden(struct transcript *transcript, const char *spelling, size_t size,
                          struct bytes *text) {
  detokenizer_release(transcript->detokenizer, &transcript->piece);
  if (filter_piece(transcript, true, text)) return true;
  array_append(&transcript->piece, spelling, size);
  return filter_piece(transcript, false, text);
}

// The last of them gives up what the detokenizer holds, which would pass for a later token's text.
static void push_exempt(struct transcript *transcript, int32_t id, struct bytes *text) {
  detokenizer_push(transcript->detokenizer, id, text);
  if (transcript->token_count < transcript->options.exempt_tokens) return;
  detokenizer_release(transcript->detokenizer, text);
  begin_seeking(transcript);
}

bool transcript_push(struct transcript *transcript, int32_t id, struct bytes *text) {
  const struct transcript_options *options = &transcript->options;
  if (++transcript->token_count <= options->exempt_tokens) {
    push_exempt(transcript, id, text);
    return false;
  }
  size_t size;
  const char *hidden = detokenizer_hidden_spelling(transcript->detokenizer, id, &size);
  if (hidden && options->stops_see_special_tokens &&
      stop_automaton_spells(options->stops, hidden, size))
    return filter_hidden(transcript, hidden, size, text);
  detokenizer_push(transcript->detokenizer, id, &transcript->piece);
  return filter_piece(transcript, true, text);
}

bool transcript_finish(struct transcript *transcript, struct bytes *text) {
  if (transcript->token_count < transcript->options.exempt_tokens) {
    detokenizer_flush(transcript->detokenizer, text);
    return false;
  }
  detokenizer_flush(transcript->detokenizer, &transcript->piece);
  if (filter_piece(transcript, true, text)) return true;
  stop_filter_flush(&transcript->filter, &transcript->released);
  show_released(transcript, text);
  return false;
}

const char *transcript_match(const struct transcript *transcript, size_t *size) {
  return stop_filter_match(&transcript->filter, size);
}
