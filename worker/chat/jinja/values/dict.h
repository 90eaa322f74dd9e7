// Hash tables that keep their keys in order of arrival.
#pragma once

#include "worker/chat/jinja/values/value.h"

// A zeroed one is empty.
struct dict {
  struct value (*entries)[2]; // Each a key and its value, and so a tuple as it stands.
  size_t count, capacity;
  uint32_t *table; // [2 * capacity]: an entry's index + 1, or 0.
};

// `kind` is a dict or a namespace.
struct value dict_create(struct run *run, enum kind kind);

// Absent if there is no such key. A key must be hashable, which a list or a dict is not.
struct value dict_get(struct run *run, const struct dict *dict, struct value key);
void dict_set(struct run *run, struct dict *dict, struct value key, struct value value);
bool dict_can_hash(struct run *run, struct value key);

static inline struct value dict_item(const struct dict *dict, size_t index) {
  return (struct value){.kind = KIND_TUPLE, .list = {dict->entries[index], 2}};
}
