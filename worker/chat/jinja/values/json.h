// Values from a request's JSON, and back to JSON as Python's json.dumps writes it.
#pragma once

#include "worker/chat/jinja/values/value.h"

// The result shares the strings of `json`.
struct value value_from_json(struct run *run, const json_t *json);

struct json_style {
  bool is_ascii, sorts_keys, is_indented;
  struct text indent, after_item, after_key;
};

struct text value_to_json(struct run *run, struct value value, const struct json_style *style);
