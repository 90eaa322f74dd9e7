#include "worker/grammar/matcher.h"

#include "worker/base/tokens.h"

enum { WORD_BITS = 32 };

struct matcher {
  struct constraint constraint; // First, so that one is the other.
  struct xg_matcher *inner;
  int vocab_size;
  struct token_ids end_ids, banned_ids;
  struct aliases *aliases;
  bool is_in_escape;       // Of a stand-in, which only an alias can complete.
  uint64_t were_in_escape; // The same before each of the last tokens, the latest in bit 0.
  bool has_ended;
  uint32_t *mask; // The library's, with the bits of the end and of the aliases.
  int word_count;
};

static bool has_bit(const uint32_t *mask, int32_t id) {
  return mask[id / WORD_BITS] >> id % WORD_BITS & 1;
}

static void set_bit(uint32_t *mask, int32_t id, bool value) {
  mask[id / WORD_BITS] &= ~(1U << id % WORD_BITS);
  mask[id / WORD_BITS] |= (uint32_t)value << id % WORD_BITS;
}

static void set_bits(uint32_t *mask, const struct token_ids *ids, bool value) {
  for (size_t i = 0; i < ids->count; i++) set_bit(mask, ids->items[i], value);
}

static void fill_mask(struct constraint *constraint, uint32_t *mask) {
  struct matcher *matcher = (struct matcher *)constraint;
  int size = matcher->vocab_size;
  xg_matcher_fill(matcher->inner, matcher->mask, matcher->word_count);
  if (matcher->is_in_escape)
    memset(mask, 0, mask_words(size) * sizeof *mask);
  else
    memcpy(mask, matcher->mask, mask_words(size) * sizeof *mask);
  if (size % WORD_BITS) mask[size / WORD_BITS] &= (1U << size % WORD_BITS) - 1;
  const struct alias_list *aliases = &matcher->aliases->by_start[matcher->is_in_escape];
  for (size_t i = 0; i < aliases->count; i++)
    if (has_bit(matcher->mask, aliases->items[i].library_id))
      set_bit(mask, aliases->items[i].id, true);
  set_bits(mask, &matcher->banned_ids, false);
  set_bits(mask, &matcher->end_ids, has_bit(matcher->mask, size));
}

static bool is_among(const struct token_ids *ids, int32_t id) {
  for (size_t i = 0; i < ids->count; i++)
    if (ids->items[i] == id) return true;
  return false;
}

static bool accept_alias(struct matcher *matcher, int32_t id) {
  const struct alias_list *aliases = &matcher->aliases->by_start[matcher->is_in_escape];
  for (size_t i = 0; i < aliases->count; i++) {
    struct alias alias = aliases->items[i];
    if (alias.id != id) continue;
    if (!xg_matcher_accept(matcher->inner, alias.library_id)) return false;
    matcher->is_in_escape = alias.ends_in_escape;
    return true;
  }
  return false;
}

static bool take(struct matcher *matcher, int32_t id) {
  if (is_among(&matcher->end_ids, id))
    return matcher->has_ended = xg_matcher_accept(matcher->inner, matcher->vocab_size);
  if (is_among(&matcher->banned_ids, id)) return false;
  return (!matcher->is_in_escape && xg_matcher_accept(matcher->inner, id)) ||
         accept_alias(matcher, id);
}

static bool accept_token(struct constraint *constraint, int32_t id) {
  struct matcher *matcher = (struct matcher *)constraint;
  bool was_in_escape = matcher->is_in_escape;
  if (!take(matcher, id)) return false;
  matcher->were_in_escape = matcher->were_in_escape << 1 | was_in_escape;
  return true;
}

static void undo(struct constraint *constraint) {
  struct matcher *matcher = (struct matcher *)constraint;
  xg_matcher_undo(matcher->inner);
  matcher->is_in_escape = matcher->were_in_escape & 1;
  matcher->were_in_escape >>= 1;
  matcher->has_ended = false;
}

static bool has_ended(const struct constraint *constraint) {
  return ((const struct matcher *)constraint)->has_ended;
}

static void free_matcher(struct constraint *constraint) {
  struct matcher *matcher = (struct matcher *)constraint;
  xg_matcher_free(matcher->inner);
  array_free(&matcher->end_ids);
  array_free(&matcher->banned_ids);
  aliases_release(matcher->aliases);
  free(matcher->mask);
  free(matcher);
}

struct constraint *grammar_start(const struct grammar *grammar, const struct token_ids *end_ids) {
  struct matcher *matcher = NEW(struct matcher, 1);
  int word_count = mask_words(grammar->aliases->next_library_id);
  *matcher = (struct matcher){.constraint = {.fill_mask = fill_mask,
                                             .accept = accept_token,
                                             .undo = undo,
                                             .has_ended = has_ended,
                                             .free = free_matcher},
                              .inner = xg_matcher_create(grammar->compiled),
                              .vocab_size = grammar->vocab_size,
                              .aliases = aliases_hold(grammar->aliases),
                              .mask = NEW(uint32_t, word_count),
                              .word_count = word_count};
  array_append(&matcher->end_ids, end_ids->items, end_ids->count);
  if (grammar->banned_ids)
    array_append(&matcher->banned_ids, grammar->banned_ids->items, grammar->banned_ids->count);
  return &matcher->constraint;
}
