// An Aho-Corasick automaton, so the time is linear in the text plus the stop strings.
#include "worker/text/stop_filter.h"

#include "worker/base/numbers.h"
#include "worker/text/trie.h"

static const char SEPARATOR = '\xff'; // It is no part of UTF-8.

// One for each node of the trie: a prefix of some stop string.
struct prefix {
  uint32_t offset, size; // Its text, within `stops`.
  uint32_t fallback;     // The longest proper suffix that is a prefix too.
  uint32_t match_size;   // Of the longest stop string that it ends with, or 0.
};

struct stop_automaton {
  struct bytes stops; // Each is followed by SEPARATOR.
  struct trie trie;
  struct ARRAY_OF(struct prefix) prefixes;
};

void stop_strings_add(struct stop_strings *stops, const char *stop, size_t size) {
  array_append(&stops->text, stop, size);
  array_push(&stops->ends, stops->text.count);
}

const char *stop_strings_at(const struct stop_strings *stops, size_t index, size_t *size) {
  size_t start = index ? stops->ends.items[index - 1] : 0;
  *size = stops->ends.items[index] - start;
  return stops->text.items + start;
}

void stop_strings_free(struct stop_strings *stops) {
  array_free(&stops->text);
  array_free(&stops->ends);
}

static void add_stop(struct stop_automaton *automaton, const char *stop, size_t size) {
  ASSERT(size > 0 && automaton->stops.count + size < UINT32_MAX);
  uint32_t offset = (uint32_t)automaton->stops.count, node = TRIE_ROOT;
  array_append(&automaton->stops, stop, size);
  array_push(&automaton->stops, SEPARATOR);
  for (uint32_t i = 0; i < size; i++) {
    node = trie_extend(&automaton->trie, node, stop[i]);
    if (node == automaton->prefixes.count)
      array_push(&automaton->prefixes, (struct prefix){.offset = offset, .size = i + 1});
  }
  automaton->prefixes.items[node].match_size = (uint32_t)size;
}

static uint32_t advance(const struct stop_automaton *automaton, uint32_t node, char byte) {
  uint32_t child;
  while ((child = trie_child(&automaton->trie, node, byte)) == TRIE_ROOT && node != TRIE_ROOT)
    node = automaton->prefixes.items[node].fallback;
  return child;
}

// Breadth first, since a prefix's fallback comes from those of shorter ones.
static void link_fallbacks(struct stop_automaton *automaton) {
  const struct trie_node *nodes = automaton->trie.items;
  struct prefix *prefixes = automaton->prefixes.items;
  uint32_t *queue = NEW(uint32_t, automaton->trie.count);
  for (size_t next = 0, queued = 1; next < automaton->trie.count; next++) {
    uint32_t parent = queue[next];
    for (uint32_t node = nodes[parent].first_child; node; node = nodes[node].next_sibling) {
      struct prefix *prefix = &prefixes[node];
      if (parent != TRIE_ROOT)
        prefix->fallback = advance(automaton, prefixes[parent].fallback, nodes[node].byte);
      if (!prefix->match_size) prefix->match_size = prefixes[prefix->fallback].match_size;
      queue[queued++] = node;
    }
  }
  free(queue);
}

size_t stop_automaton_bytes(const struct stop_strings *stops) {
  return stops->text.count * (1 + sizeof(struct trie_node) + sizeof(struct prefix));
}

struct stop_automaton *stop_automaton_create(const struct stop_strings *stops) {
  struct stop_automaton *automaton = NEW(struct stop_automaton, 1);
  array_reserve(&automaton->stops, stops->text.count + stops->ends.count);
  array_reserve(&automaton->trie, 1 + stops->text.count);
  array_reserve(&automaton->prefixes, 1 + stops->text.count);
  array_push(&automaton->prefixes, (struct prefix){0});
  for (size_t i = 0, size; i < stops->ends.count; i++) {
    const char *stop = stop_strings_at(stops, i, &size);
    add_stop(automaton, stop, size);
  }
  link_fallbacks(automaton);
  return automaton;
}

void stop_automaton_free(struct stop_automaton *automaton) {
  if (!automaton) return;
  array_free(&automaton->stops);
  array_free(&automaton->trie);
  array_free(&automaton->prefixes);
  free(automaton);
}

bool stop_automaton_is_empty(const struct stop_automaton *automaton) {
  return automaton->stops.count == 0;
}

bool stop_automaton_spells(const struct stop_automaton *automaton, const char *text, size_t size) {
  return size > 0 && memmem(automaton->stops.items, automaton->stops.count, text, size);
}

static void release_held(const struct stop_filter *filter, size_t size, struct bytes *released) {
  size_t offset = filter->automaton->prefixes.items[filter->held].offset;
  if (size) array_append(released, filter->automaton->stops.items + offset, size);
}

// Moves `node` over the text, up to the first match, and returns how many bytes that took.
static size_t scan(const struct stop_filter *filter, uint32_t *node, const char *text,
                   size_t size) {
  size_t taken = 0;
  while (taken < size && !filter->automaton->prefixes.items[*node].match_size)
    *node = advance(filter->automaton, *node, text[taken++]);
  return taken;
}

bool stop_filter_foresee(struct stop_filter *filter, const char *text, size_t size,
                         size_t seen_bytes) {
  if (seen_bytes == 0) filter->foreseen = filter->held;
  scan(filter, &filter->foreseen, text + seen_bytes, size - seen_bytes);
  return filter->automaton->prefixes.items[filter->foreseen].match_size > 0;
}

bool stop_filter_push(struct stop_filter *filter, const char *text, size_t size,
                      struct bytes *released) {
  if (filter->match != TRIE_ROOT) return true;
  const struct prefix *prefixes = filter->automaton->prefixes.items;
  uint32_t node = filter->held;
  size_t taken = scan(filter, &node, text, size);
  bool matched = prefixes[node].match_size > 0;

  size_t kept = matched ? prefixes[node].match_size : prefixes[node].size;
  size_t held_size = prefixes[filter->held].size, safe = held_size + taken - kept;
  release_held(filter, MIN(safe, held_size), released);
  if (safe > held_size) array_append(released, text, safe - held_size);
  filter->held = matched ? TRIE_ROOT : node;
  filter->match = matched ? node : TRIE_ROOT;
  return matched;
}

const char *stop_filter_match(const struct stop_filter *filter, size_t *size) {
  ASSERT(filter->match != TRIE_ROOT);
  struct prefix prefix = filter->automaton->prefixes.items[filter->match];
  *size = prefix.match_size;
  return filter->automaton->stops.items + prefix.offset + prefix.size - prefix.match_size;
}

void stop_filter_flush(struct stop_filter *filter, struct bytes *released) {
  release_held(filter, filter->automaton->prefixes.items[filter->held].size, released);
  filter->held = TRIE_ROOT;
}
