// A call's arguments, from what the model wrote to the text of a JSON object.
#pragma once

#include <jansson.h>

#include "worker/chat/calls/slice.h"

// Takes one JSON value off `text`, and gives its spelling. Returns NULL if none comes next.
json_t *json_take(struct slice *text, struct slice *spelling);

// Both append to `arguments`, and return false if the text is malformed.

// From an object, or a string that holds one.
bool arguments_from_json(struct slice json, struct bytes *arguments);

// From a run of <parameter=KEY>VALUE</parameter>. A value is a string, unless it spells another
// type that `schema`, the tool's, allows for its key.
bool arguments_from_tags(struct slice tags, const json_t *schema, struct bytes *arguments);
