// A limit on the JSON that is made of a conversation's parts, such as a call's arguments. Parsed,
// a text of tiny objects takes eighty times its size.
#pragma once

#include <stddef.h>

#include "worker/base/error.h"

// A list or an object counts as JSON_QUOTA_CONTAINER items.
enum { JSON_QUOTA_ITEMS = 1 << 20, JSON_QUOTA_CONTAINER = 4 };

// One for each request. It starts zeroed.
struct json_quota {
  size_t items;
};

bool json_quota_take(struct json_quota *quota, size_t items, struct error *error);
// For the keys and values in `text`, before it is parsed.
bool json_quota_take_text(struct json_quota *quota, const char *text, size_t size,
                          struct error *error);
