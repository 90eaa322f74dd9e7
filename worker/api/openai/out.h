// Appends JSON to a text. A tree of a reply's log-probabilities would take ten times their size.
#pragma once

#include <jansson.h>

#include "worker/base/array.h"

// These two add the text as it is.
void out_raw(struct bytes *out, const char *text);
void out_format(struct bytes *out, const char *format, ...) PRINTF_LIKE(2);

// A string's inside, with U+FFFD for each byte that is not valid UTF-8. Nothing in it can pass for
// the end of a line.
void out_escaped(struct bytes *out, const char *text, size_t size);
// The same, in quotes.
void out_string(struct bytes *out, const char *text, size_t size);
void out_c_string(struct bytes *out, const char *text);

// A comma, unless a list or an object has just been opened.
void out_next(struct bytes *out);

void out_ids(struct bytes *out, const int32_t *ids, size_t count);
void out_json(struct bytes *out, const json_t *value);
