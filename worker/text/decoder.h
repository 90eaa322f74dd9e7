// The "decoder" of tokenizer.json, as settings for the detokenizer. Its steps must come in the
// order of the fields here, in which no token changes the text of those before it.
#pragma once

#include "worker/text/component.h"

struct decoder {
  bool joins_with_spaces;   // The file has no decoder.
  struct affix mark, space; // Replace or Metaspace: in each token, `mark` becomes `space`,
  bool drops_first_marks;   // or in the first one, nothing.
  bool byte_fallback;       // ByteFallback: "<0x0A>" is that byte.
  bool byte_level;          // ByteLevel: tokens are spelled in the byte alphabet.
  struct affix strip;       // Strip: the text loses up to `strip_count` of these from its start.
  int32_t strip_count;
};

// Fills in a zeroed decoder.
bool decoder_read(struct decoder *decoder, const json_t *root, struct error *error);
