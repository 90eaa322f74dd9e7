// Python's two ways to fill in a pattern. Both know strings, integers and fixed-point floats, with
// a width and a precision, and refuse the rest.
#pragma once

#include "worker/chat/jinja/values/dict.h"

// pattern % values
struct value format_percent(struct run *run, struct value pattern, struct value values);
// pattern.format(*positional, **named)
struct text format_braces(struct run *run, struct text pattern, struct list positional,
                          const struct dict *named);
