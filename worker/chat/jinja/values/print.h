// Values as text, the way that Python's str and repr write them.
#pragma once

#include "worker/chat/jinja/values/value.h"

void print_str(struct run *run, struct buffer *output, struct value value);
void print_repr(struct run *run, struct buffer *output, struct value value);
// As \xe9, \u20ac or \U0001f600.
void print_escape(struct run *run, struct buffer *output, int32_t character);

// A string is returned as it is, be it markup.
struct value value_to_string(struct run *run, struct value value);
// Markup, with HTML's escapes unless it was markup already.
struct value value_escape(struct run *run, struct value value);
