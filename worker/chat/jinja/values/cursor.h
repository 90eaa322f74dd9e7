// Going through the items of a value.
#pragma once

#include "worker/chat/jinja/values/value.h"

struct cursor {
  struct value source;
  size_t position;
};

// What `map`, `select` and their like give. As in Python it works only when asked for an item, can
// be gone through once, is always true, and has no length. Each sort has this as its first member.
struct generator {
  bool (*next)(struct run *run, struct generator *generator, struct value *item);
};

static inline struct value value_generator(struct generator *generator) {
  return (struct value){.kind = KIND_GENERATOR, .generator = generator};
}

bool cursor_can_open(struct value source);
struct cursor cursor_open(struct run *run, struct value source);
bool cursor_next(struct run *run, struct cursor *cursor, struct value *item);

// All the items of `source`, as a list.
struct value value_to_list(struct run *run, struct value source);
// Fails unless there are just `count`.
const struct value *value_unpack(struct run *run, struct value source, size_t count);
