// The builtins, by the file that has them.
#pragma once

#include "worker/chat/jinja/library/builtin.h"

extern const struct builtin TEXT_FILTERS[], NUMBER_FILTERS[], SEQUENCE_FILTERS[], LAZY_FILTERS[];
extern const struct builtin JINJA_TESTS[], JINJA_GLOBALS[];
extern const struct builtin STRING_METHODS[], STRING_SEARCH_METHODS[];
extern const struct builtin DICT_METHODS[], SEQUENCE_METHODS[], LOOP_METHODS[];

// Calls a string's method, for the filter that is the same thing.
struct value string_call(struct run *run, struct value string, const char *method,
                         const struct value *arguments, size_t count);

// What filters call an attribute: an index, a name, or a path such as "function.name". None stands
// for the item itself. `fallback`, if it is given, replaces what is undefined.
struct value item_attribute(struct run *run, struct value item, struct value path,
                            struct value fallback);
// The same, to sort or compare by: a string is in lower case, unless `is_case_sensitive` is true.
struct value item_key(struct run *run, struct value item, struct value path,
                      struct value is_case_sensitive);
