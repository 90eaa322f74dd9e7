#include "worker/grammar/matcher.h"

#include "worker/base/tokens.h"

enum { WORD_BITS = 32 };

struct matcher {
  struct constraint constraint; // First, so that one is the other.
  struct xg_matcher *inner;
  int vocab_size;
  struct token_ids end_ids, banned_ids;
  bool has_ended;
  uint32_t *mask; // With the bit of the end.
};

static bool take_bit(uint32_t *mask, int32_t id) {
  uint32_t bit = 1U << id % WORD_BITS, was_set = mask[id / WORD_BITS] & bit;
  mask[id / WORD_BITS] &= ~bit;
  return was_set;
}

static void set_bits(uint32_t *mask, const struct token_ids *ids, bool value) {
  for (size_t i = 0; i < ids->count; i++) {
    take_bit(mask, ids->items[i]);
    mask[ids->items[i] / WORD_BITS] |= (uint32_t)value << ids->items[i] % WORD_BITS;
  }
}

static void fill_mask(struct constraint *constraint, uint32_t *mask) {
  struct matcher *matcher = (struct matcher *)constraint;
  xg_matcher_fill(matcher->inner, matcher->mask, mask_words(matcher->vocab_size + 1));
  bool may_end = take_bit(matcher->mask, matcher->vocab_size);
  matcher->mask[matcher->vocab_size / WORD_BITS] &= (1U << matcher->vocab_size % WORD_BITS) - 1;
  set_bits(matcher->mask, &matcher->banned_ids, false);
  set_bits(matcher->mask, &matcher->end_ids, may_end);
  memcpy(mask, matcher->mask, mask_words(matcher->vocab_size) * sizeof *mask);
}

static bool is_among(const struct token_ids *ids, int32_t id) {
  for (size_t i = 0; i < ids->count; i++)
    if (ids->items[i] == id) return true;
  return false;
}

static bool accept_token(struct constraint *constraint, int32_t id) {
  struct matcher *matcher = (struct matcher *)constraint;
  if (is_among(&matcher->end_ids, id))
    return matcher->has_ended = xg_matcher_accept(matcher->inner, matcher->vocab_size);
  return !is_among(&matcher->banned_ids, id) && xg_matcher_accept(matcher->inner, id);
}

static bool has_ended(const struct constraint *constraint) {
  return ((const struct matcher *)constraint)->has_ended;
}

static void free_matcher(struct constraint *constraint) {
  struct matcher *matcher = (struct matcher *)constraint;
  xg_matcher_free(matcher->inner);
  array_free(&matcher->end_ids);
  array_free(&matcher->banned_ids);
  free(matcher->mask);
  free(matcher);
}

struct constraint *grammar_start(const struct grammar *grammar, const struct token_ids *end_ids) {
  struct matcher *matcher = NEW(struct matcher, 1);
  *matcher = (struct matcher){.constraint = {.fill_mask = fill_mask,
                                             .accept = accept_token,
                                             .has_ended = has_ended,
                                             .free = free_matcher},
                              .inner = xg_matcher_create(grammar->compiled),
                              .vocab_size = grammar->vocab_size,
                              .mask = NEW(uint32_t, mask_words(grammar->vocab_size + 1))};
  array_append(&matcher->end_ids, end_ids->items, end_ids->count);
  if (grammar->banned_ids)
    array_append(&matcher->banned_ids, grammar->banned_ids->items, grammar->banned_ids->count);
  return &matcher->constraint;
}
