// Indexing and slicing strings, lists, tuples and ranges. A negative index counts from the end.
#pragma once

#include "worker/chat/jinja/values/value.h"

// Absent if `source` has no such item.
struct value value_at(struct run *run, struct value source, int64_t index);

// A bound may be none or absent.
struct value value_slice(struct run *run, struct value source, struct value start,
                         struct value stop, struct value step);
