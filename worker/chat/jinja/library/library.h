// What a template can use without defining it: filters, tests, global functions, and the members of
// values.
#pragma once

#include "worker/chat/jinja/library/builtin.h"

// Both give NULL if jinja2 has none of that name.
const struct builtin *library_filter(struct text name);
const struct builtin *library_test(struct text name);
// A function, or an absent value.
struct value library_global(struct text name);

// `owner.name` prefers a method to an item, and `owner[key]` an item. What is neither is undefined.
struct value library_attribute(struct run *run, struct value owner, struct text name);
struct value library_item(struct run *run, struct value owner, struct value key);

// Calls a global function or a method.
struct value library_call(struct run *run, struct value function, struct arguments arguments);
