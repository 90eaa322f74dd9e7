// xgrammar counts a string's length quickly only while each character is one of a class, which an
// escape is not. So a counted string takes a stand-in for each escape, and the library's vocabulary
// has aliases, spelled with stand-ins, for the tokens that write escapes.
#pragma once

#include <stdatomic.h>

#include "worker/base/array.h"

// A token may start or end between an escape's backslash and its letter.
struct alias {
  int32_t id, library_id;
  bool ends_in_escape;
};

struct alias_list ARRAY_OF(struct alias);

// Constant once all are added, and then shared between threads.
struct aliases {
  struct alias_list by_start[2]; // By whether they start in an escape.
  int32_t next_library_id;
  atomic_int holders;
};

struct aliases *aliases_create(int32_t first_library_id);
struct aliases *aliases_hold(struct aliases *aliases);
void aliases_release(struct aliases *aliases);

// Adds the alias of a token that starts so, and appends its spelling. False if it has none.
bool aliases_add(struct aliases *aliases, int32_t id, const char *text, size_t size,
                 bool starts_in_escape, struct bytes *spelling);
