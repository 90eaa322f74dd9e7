// Plain data about tokens, shared by every layer from the API down to the kernels.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
  PAGE_TOKENS = 16, // Positions in one page of the KV cache.
  MAX_ALTERNATIVES = 20,
  NO_TOKEN = -1,
};

// A mask says which tokens may be drawn: bit id % 32 of word id / 32.
static inline int mask_words(int vocab_size) {
  return (vocab_size + 31) / 32;
}

// How to choose a token, in the order applied; inference.proto explains the fields.
struct sampling {
  float repetition_penalty, frequency_penalty, presence_penalty;
  float temperature;
  int32_t top_k;
  float top_p, min_p;
  int32_t alternative_count;
  uint64_t seed;
};

struct scored_token {
  int32_t id;
  float logprob;
};

// The id is NO_TOKEN if the logits were not finite, or every token was banned.
struct token_result {
  struct scored_token token;
  int32_t alternative_count;
  struct scored_token alternatives[MAX_ALTERNATIVES]; // Likeliest first.
};

// What a request's sampler holds against one token of the vocabulary.
struct penalty_state {
  float bias;
  uint32_t generated_count : 30;
  uint32_t in_prompt : 1;
  uint32_t stops : 1; // Banned until the request has its minimum of tokens.
};

// Whether a choice depends on the whole vocabulary at once, rather than on each token alone.
static inline bool sampling_needs_all_logits(const struct sampling *sampling) {
  bool filtered = sampling->top_k > 0 || sampling->top_p < 1 || sampling->min_p > 0;
  return sampling->alternative_count > 0 || (filtered && sampling->temperature > 0);
}
