// The inside of a tokenizer, for encoding and decoding to share: one field for each part of the
// file, in the order in which a text meets them.
#pragma once

#include "worker/text/added_tokens.h"
#include "worker/text/bpe.h"
#include "worker/text/decoder.h"
#include "worker/text/normalizer.h"
#include "worker/text/post_processor.h"
#include "worker/text/pre_tokenizer.h"

struct tokenizer {
  struct added_tokens added_tokens;
  struct normalizer normalizer;
  struct pre_tokenizer pre_tokenizer;
  struct bpe model;
  struct post_processor post_processor;
  struct decoder decoder;
};
