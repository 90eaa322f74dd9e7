// A request's JSON, within limits that bound what parsing it takes.
#pragma once

#include <jansson.h>

#include "worker/base/array.h"

enum {
  MAX_BODY_BYTES = 16 << 20,
  MAX_BODY_DEPTH = 128,
  MAX_BODY_ITEMS = 1 << 20, // Values and keys.
  MAX_BODY_CONTAINERS = 1 << 17,
};

// Parses an object, or returns NULL. A `seed` past 63 bits, which jansson cannot hold, becomes a
// string of its digits. May change `text`. `parsed_bytes` is roughly the memory that the tree
// takes.
json_t *body_parse(struct bytes *text, size_t *parsed_bytes, struct error *error);
