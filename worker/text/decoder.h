// The "decoder" of tokenizer.json, as settings for the detokenizer. Its steps must come in the
// order of the fields here, in which no token changes the text of those before it, but for the one
// that replaces marks.
#pragma once

#include "worker/text/component.h"

// The pieces of text in which marks are replaced. That depends on the steps that come before.
enum mark_scope { MARKS_IN_TOKENS, MARKS_IN_RUNS, MARKS_IN_TEXT };

struct decoder {
  bool joins_with_spaces;     // The file has no decoder.
  struct affix mark, space;   // Replace or Metaspace: in each piece, `mark` becomes `space`,
  bool drops_first_marks;     // or in the first one, nothing.
  enum mark_scope mark_scope; // A run is one of byte-fallback tokens, or any other token.
  bool byte_fallback;         // ByteFallback: "<0x0A>" is that byte.
  bool byte_level;            // ByteLevel: tokens are spelled in the byte alphabet.
  struct affix strip;         // Strip: the text loses up to `strip_count` of these from its start.
  int32_t strip_count;
};

// Fills in a zeroed decoder.
bool decoder_read(struct decoder *decoder, const json_t *root, struct error *error);
