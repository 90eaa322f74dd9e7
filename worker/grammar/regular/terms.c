#include "worker/grammar/regular/terms.h"

#include <utf8proc.h>

#include "worker/base/numbers.h"

enum kind {
  KIND_RANGE,    // a to b, so none if a is above b.
  KIND_EMPTY,    //
  KIND_THEN,     // a, which is no THEN, and then b.
  KIND_OR,       // These two are lists, the newest term first and none twice,
  KIND_AND,      // which keeps the number of derivatives finite.
  KIND_NOT,      //
  KIND_REPEAT,   // a, from b to c times.
  KIND_MULTIPLE, // Of a, where the digits so far leave b.
};

struct term_node {
  enum kind kind;
  int32_t a, b, c;
  bool has_empty;
  bool is_set;     // Each of its texts is one character.
  int32_t longest; // No text has more characters.
};

enum { FIRST_SLOT_COUNT = 1024, FREE_SLOT = -1 };

static struct term_node node_of(const struct terms *terms, term_t term) {
  return terms->nodes.items[term];
}

static term_t *find_slot(const struct terms *terms, const struct term_node *node) {
  uint64_t hash = hash_step((uint64_t)node->a << 32 | (uint32_t)node->b,
                            (uint64_t)node->c << 32 | (uint32_t)node->kind);
  for (;; hash++) {
    term_t *slot = &terms->slots[hash & (terms->slot_count - 1)];
    if (*slot == FREE_SLOT) return slot;
    const struct term_node *its = &terms->nodes.items[*slot];
    if (its->kind == node->kind && its->a == node->a && its->b == node->b && its->c == node->c)
      return slot;
  }
}

static void grow_slots(struct terms *terms) {
  terms->slot_count = MAX(4 * terms->slot_count, FIRST_SLOT_COUNT);
  terms->slots = memory_resize(terms->slots, terms->slot_count, sizeof *terms->slots);
  for (size_t i = 0; i < terms->slot_count; i++) terms->slots[i] = FREE_SLOT;
  for (size_t i = 0; i < terms->nodes.count; i++)
    *find_slot(terms, &terms->nodes.items[i]) = (term_t)i;
}

static term_t intern(struct terms *terms, struct term_node node) {
  if (--terms->steps_left < 0) return TERM_NOTHING;
  if (2 * terms->nodes.count >= terms->slot_count) grow_slots(terms);
  term_t *slot = find_slot(terms, &node);
  if (*slot == FREE_SLOT) {
    *slot = (term_t)terms->nodes.count;
    array_push(&terms->nodes, node);
  }
  return *slot;
}

void terms_init(struct terms *terms, int64_t steps) {
  *terms = (struct terms){.steps_left = steps};
  intern(terms, (struct term_node){KIND_RANGE, .a = 1, .is_set = true});
  intern(terms, (struct term_node){KIND_EMPTY, .has_empty = true});
  term_not(terms, TERM_NOTHING);
  term_range(terms, 0, LAST_CHARACTER);
}

void terms_free(struct terms *terms) {
  array_free(&terms->nodes);
  free(terms->slots);
}

term_t term_range(struct terms *terms, int32_t first, int32_t last) {
  if (first > last) return TERM_NOTHING;
  return intern(terms, (struct term_node){KIND_RANGE, first, last, .is_set = true, .longest = 1});
}

term_t term_text(struct terms *terms, const char *text, size_t size) {
  term_t term = TERM_EMPTY;
  for (size_t at = size; at--;) {
    int32_t character;
    if (utf8proc_iterate((const uint8_t *)text + at, (ssize_t)(size - at), &character) > 0)
      term = term_then(terms, term_range(terms, character, character), term);
  }
  return term;
}

static int32_t capped(int64_t count) {
  return (int32_t)MIN(count, UNBOUNDED);
}

term_t term_then(struct terms *terms, term_t head, term_t tail) {
  if (head == TERM_NOTHING || tail == TERM_NOTHING || terms->steps_left < 0) return TERM_NOTHING;
  if (head == TERM_EMPTY) return tail;
  if (tail == TERM_EMPTY) return head;
  struct term_node first = node_of(terms, head), rest = node_of(terms, tail);
  if (first.kind == KIND_THEN) return term_then(terms, first.a, term_then(terms, first.b, tail));
  if (tail == TERM_ANYTHING && first.has_empty) return TERM_ANYTHING;
  return intern(terms, (struct term_node){
                           KIND_THEN, head, tail, .has_empty = first.has_empty && rest.has_empty,
                           .longest = capped((int64_t)first.longest + rest.longest)});
}

static term_t merge(struct terms *terms, enum kind kind, term_t left, term_t right) {
  term_t neutral = kind == KIND_OR ? TERM_NOTHING : TERM_ANYTHING;
  term_t absorbing = kind == KIND_OR ? TERM_ANYTHING : TERM_NOTHING;
  if (left == neutral || left == right) return right;
  if (right == neutral) return left;
  if (left == absorbing || right == absorbing || --terms->steps_left < 0) return absorbing;

  struct term_node x = node_of(terms, left), y = node_of(terms, right);
  term_t left_head = x.kind == kind ? x.a : left, right_head = y.kind == kind ? y.a : right;
  term_t head = MAX(left_head, right_head);
  if (left_head == head) left = x.kind == kind ? x.b : neutral;
  if (right_head == head) right = y.kind == kind ? y.b : neutral;
  struct term_node node = {kind, head, .b = merge(terms, kind, left, right)};
  node.has_empty = kind == KIND_OR ? x.has_empty || y.has_empty : x.has_empty && y.has_empty;
  node.is_set = kind == KIND_OR ? x.is_set && y.is_set : x.is_set || y.is_set;
  node.longest = kind == KIND_OR ? MAX(x.longest, y.longest) : MIN(x.longest, y.longest);
  return intern(terms, node);
}

term_t term_or(struct terms *terms, term_t left, term_t right) {
  return merge(terms, KIND_OR, left, right);
}

term_t term_and(struct terms *terms, term_t left, term_t right) {
  if (left == TERM_EMPTY || right == TERM_EMPTY)
    return term_has_empty(terms, left) && term_has_empty(terms, right) ? TERM_EMPTY : TERM_NOTHING;
  if (left == TERM_CHARACTER && node_of(terms, right).is_set) return right;
  if (right == TERM_CHARACTER && node_of(terms, left).is_set) return left;
  struct term_run x, y;
  if (term_is_run(terms, left, &x) && term_is_run(terms, right, &y))
    return term_repeat(terms, term_and(terms, x.set, y.set), MAX(x.min, y.min), MIN(x.max, y.max));
  return merge(terms, KIND_AND, left, right);
}

term_t term_not(struct terms *terms, term_t term) {
  struct term_node node = node_of(terms, term);
  if (node.kind == KIND_NOT) return node.a;
  return intern(terms, (struct term_node){KIND_NOT, term, .has_empty = !node.has_empty,
                                          .longest = UNBOUNDED});
}

term_t term_without(struct terms *terms, term_t term, term_t excluded) {
  return term_and(terms, term, term_not(terms, excluded));
}

term_t term_repeat(struct terms *terms, term_t term, int32_t min, int32_t max) {
  if (min > max) return TERM_NOTHING;
  if (max == 0 || term == TERM_EMPTY) return TERM_EMPTY;
  if (term == TERM_NOTHING) return min ? TERM_NOTHING : TERM_EMPTY;
  if (min == 1 && max == 1) return term;
  struct term_node node = node_of(terms, term);
  if (node.has_empty) min = 0;
  if (term == TERM_CHARACTER && min == 0 && max == UNBOUNDED) return TERM_ANYTHING;
  return intern(terms, (struct term_node){KIND_REPEAT, term, min, max, .has_empty = min == 0,
                                          .longest = capped((int64_t)node.longest * max)});
}

term_t term_with_length(struct terms *terms, term_t term, int32_t min, int32_t max) {
  if (node_of(terms, term).longest <= max) max = UNBOUNDED;
  return term_and(terms, term, term_repeat(terms, TERM_CHARACTER, min, max));
}

static term_t multiple(struct terms *terms, int32_t divisor, int32_t remainder) {
  return intern(terms, (struct term_node){KIND_MULTIPLE, divisor, remainder,
                                          .has_empty = remainder == 0, .longest = UNBOUNDED});
}

term_t term_multiple(struct terms *terms, int32_t divisor) {
  return multiple(terms, divisor, 0);
}

bool term_has_empty(const struct terms *terms, term_t term) {
  return node_of(terms, term).has_empty;
}

bool term_is_run(const struct terms *terms, term_t term, struct term_run *run) {
  struct term_node node = node_of(terms, term);
  *run = (struct term_run){node.a, node.b, node.c};
  return node.kind == KIND_REPEAT && node_of(terms, node.a).is_set;
}

static bool is_in_range(int32_t character, int32_t first, int32_t end, int32_t *last) {
  if (character <= end) *last = MIN(*last, character < first ? first - 1 : end);
  return first <= character && character <= end;
}

term_t term_after(struct terms *terms, term_t term, int32_t character, int32_t *last) {
  if (--terms->steps_left < 0) return TERM_NOTHING;
  struct term_node node = node_of(terms, term);
  if (node.kind == KIND_EMPTY || term == TERM_NOTHING) return TERM_NOTHING;
  if (node.kind == KIND_RANGE)
    return is_in_range(character, node.a, node.b, last) ? TERM_EMPTY : TERM_NOTHING;
  if (node.kind == KIND_MULTIPLE) {
    if (!is_in_range(character, '0', '9', last)) return TERM_NOTHING;
    *last = character;
    return multiple(terms, node.a, (int32_t)(((int64_t)node.b * 10 + character - '0') % node.a));
  }
  term_t first = term_after(terms, node.a, character, last);
  switch (node.kind) {
  case KIND_THEN:
    first = term_then(terms, first, node.b);
    if (!term_has_empty(terms, node.a)) return first;
    return term_or(terms, first, term_after(terms, node.b, character, last));
  case KIND_OR: return term_or(terms, first, term_after(terms, node.b, character, last));
  case KIND_AND:
    if (first == TERM_NOTHING) return first;
    return term_and(terms, first, term_after(terms, node.b, character, last));
  case KIND_NOT: return term_not(terms, first);
  default:
    if (first == TERM_NOTHING) return first;
    int32_t max = node.c == UNBOUNDED ? UNBOUNDED : node.c - 1;
    return term_then(terms, first, term_repeat(terms, node.a, MAX(node.b - 1, 0), max));
  }
}

bool term_matches(struct terms *terms, term_t term, const char *text, size_t size) {
  for (size_t at = 0; at < size && term != TERM_ANYTHING && term != TERM_NOTHING;) {
    int32_t character, last = LAST_CHARACTER;
    at += (size_t)utf8proc_iterate((const uint8_t *)text + at, (ssize_t)(size - at), &character);
    term = term_after(terms, term, character, &last);
  }
  return term_has_empty(terms, term);
}
