// The text of one generation: its tokens' characters, up to the first stop string.
#pragma once

#include "worker/text/detokenizer.h"

struct transcript_options {
  const struct stop_automaton *stops; // It must outlive the transcript.
  int exempt_tokens;                  // No stop string is sought in the text of the first so many.
  // A special token that adds no text is still seen by a stop string which spells it out.
  bool stops_see_special_tokens;
};

struct transcript;

// Takes over `detokenizer`, which has had no token since its prompt.
struct transcript *transcript_create(struct detokenizer *detokenizer,
                                     struct transcript_options options);
void transcript_free(struct transcript *transcript);

// Both append to `text` what is now certain to come before any stop string, and return whether one
// has matched. Nothing may follow a match, or the finish.
bool transcript_push(struct transcript *transcript, int32_t id, struct bytes *text);
bool transcript_finish(struct transcript *transcript, struct bytes *text);

// The stop string that has matched, which lives as long as the automaton.
const char *transcript_match(const struct transcript *transcript, size_t *size);
