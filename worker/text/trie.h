// A set of byte strings as a tree of their prefixes. Nodes are numbered in order of creation, so
// that a user can keep data for each in an array of its own.
#pragma once

#include "worker/base/array.h"

enum { TRIE_ROOT = 0 }; // The empty prefix. It is nobody's child, so it also stands for "none".

struct trie_node {
  uint32_t first_child, next_sibling;
  char byte;
};

// A zeroed one is empty. Release it with array_free.
struct trie ARRAY_OF(struct trie_node);

static inline uint32_t trie_child(const struct trie *trie, uint32_t node, char byte) {
  uint32_t child = trie->count ? trie->items[node].first_child : TRIE_ROOT;
  while (child != TRIE_ROOT && trie->items[child].byte != byte)
    child = trie->items[child].next_sibling;
  return child;
}

// Like trie_child, but creates the child if it is missing.
static inline uint32_t trie_extend(struct trie *trie, uint32_t node, char byte) {
  if (trie->count == 0) array_push(trie, (struct trie_node){0});
  uint32_t child = trie_child(trie, node, byte);
  if (child != TRIE_ROOT) return child;
  ASSERT(trie->count < UINT32_MAX);
  child = (uint32_t)trie->count;
  array_push(trie, (struct trie_node){.next_sibling = trie->items[node].first_child, .byte = byte});
  trie->items[node].first_child = child;
  return child;
}
