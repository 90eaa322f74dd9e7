// An Aho-Corasick automaton, so the time is linear in the text plus the stop strings.
#include "worker/text/stop_filter.h"

#include "worker/base/numbers.h"
#include "worker/text/trie.h"

// One for each node of the trie: a prefix of some stop string.
struct prefix {
  uint32_t offset, size; // Its text, within `stops`.
  uint32_t fallback;     // The longest proper suffix that is a prefix too.
  uint32_t match_size;   // Of the longest stop string that it ends with, or 0.
};

struct stop_filter {
  struct bytes stops;
  struct trie trie;
  struct ARRAY_OF(struct prefix) prefixes;
  uint32_t held;     // The longest prefix that the text ends with. This is all that is held back.
  uint32_t foreseen; // What `held` would be after the text of the last stop_filter_foresee.
  uint32_t match;    // The prefix at which a stop string has matched, or TRIE_ROOT.
  bool started;
};

struct stop_filter *stop_filter_create(void) {
  struct stop_filter *filter = NEW(struct stop_filter, 1);
  array_push(&filter->prefixes, (struct prefix){0});
  return filter;
}

void stop_filter_free(struct stop_filter *filter) {
  if (!filter) return;
  array_free(&filter->stops);
  array_free(&filter->trie);
  array_free(&filter->prefixes);
  free(filter);
}

void stop_filter_add(struct stop_filter *filter, const char *stop, size_t size) {
  ASSERT(!filter->started && size > 0 && filter->stops.count + size < UINT32_MAX);
  uint32_t offset = (uint32_t)filter->stops.count, node = TRIE_ROOT;
  array_append(&filter->stops, stop, size);
  for (uint32_t i = 0; i < size; i++) {
    node = trie_extend(&filter->trie, node, stop[i]);
    if (node == filter->prefixes.count)
      array_push(&filter->prefixes, (struct prefix){.offset = offset, .size = i + 1});
  }
  filter->prefixes.items[node].match_size = (uint32_t)size;
}

static uint32_t advance(const struct stop_filter *filter, uint32_t node, char byte) {
  uint32_t child;
  while ((child = trie_child(&filter->trie, node, byte)) == TRIE_ROOT && node != TRIE_ROOT)
    node = filter->prefixes.items[node].fallback;
  return child;
}

// Breadth first, since a prefix's fallback comes from those of shorter ones.
static void link_fallbacks(struct stop_filter *filter) {
  const struct trie_node *nodes = filter->trie.items;
  struct prefix *prefixes = filter->prefixes.items;
  uint32_t *queue = NEW(uint32_t, filter->trie.count);
  for (size_t next = 0, queued = 1; next < filter->trie.count; next++) {
    uint32_t parent = queue[next];
    for (uint32_t node = nodes[parent].first_child; node; node = nodes[node].next_sibling) {
      struct prefix *prefix = &prefixes[node];
      if (parent != TRIE_ROOT)
        prefix->fallback = advance(filter, prefixes[parent].fallback, nodes[node].byte);
      if (!prefix->match_size) prefix->match_size = prefixes[prefix->fallback].match_size;
      queue[queued++] = node;
    }
  }
  free(queue);
}

static void release_held(const struct stop_filter *filter, size_t size, struct bytes *released) {
  size_t offset = filter->prefixes.items[filter->held].offset;
  if (size) array_append(released, filter->stops.items + offset, size);
}

// Moves `node` over the text, up to the first match, and returns how many bytes that took.
static size_t scan(struct stop_filter *filter, uint32_t *node, const char *text, size_t size) {
  if (!filter->started) link_fallbacks(filter);
  filter->started = true;
  size_t taken = 0;
  while (taken < size && !filter->prefixes.items[*node].match_size)
    *node = advance(filter, *node, text[taken++]);
  return taken;
}

bool stop_filter_foresee(struct stop_filter *filter, const char *text, size_t size,
                         size_t seen_bytes) {
  if (seen_bytes == 0) filter->foreseen = filter->held;
  scan(filter, &filter->foreseen, text + seen_bytes, size - seen_bytes);
  return filter->prefixes.items[filter->foreseen].match_size > 0;
}

bool stop_filter_push(struct stop_filter *filter, const char *text, size_t size,
                      struct bytes *released) {
  if (filter->match != TRIE_ROOT) return true;
  const struct prefix *prefixes = filter->prefixes.items;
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
  struct prefix prefix = filter->prefixes.items[filter->match];
  *size = prefix.match_size;
  return filter->stops.items + prefix.offset + prefix.size - prefix.match_size;
}

void stop_filter_flush(struct stop_filter *filter, struct bytes *released) {
  release_held(filter, filter->prefixes.items[filter->held].size, released);
  filter->held = TRIE_ROOT;
}
