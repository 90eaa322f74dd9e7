// What a tokenizer.json, and a text given to it, may ask for.
#pragma once

enum {
  TOKENIZER_MAX_FILE_BYTES = 64 << 20,
  TOKENIZER_MAX_IDS = 1 << 21,
  TOKENIZER_MAX_MERGES = 1 << 22,
  TOKENIZER_MAX_STEPS = 16,  // In one Sequence, those nested in it included.
  TOKENIZER_MAX_NESTING = 4, // Of Sequences.
  TOKENIZER_MAX_REGEX_BYTES = 8192,
  TOKENIZER_MAX_AFFIX_BYTES = 16,   // A string that a step looks for, inserts or strips.
  TOKENIZER_MAX_TEMPLATE_IDS = 256, // On either side of the text.
  TOKENIZER_MAX_ADDED_TOKEN_BYTES = 1024,
  TOKENIZER_MAX_ADDED_BYTES = 4 << 20, // All added tokens together.
  // Characters in a row that could all merge. Each takes some 40 bytes while they do.
  TOKENIZER_MAX_RUN_SYMBOLS = 1 << 22,

  // These two keep every position in a text within 31 bits.
  TOKENIZER_MAX_TEXT_BYTES = 64 << 20,
  TOKENIZER_MAX_GROWTH = 5, // Of a text in the normalizer, and again in the pre-tokenizer.
};
