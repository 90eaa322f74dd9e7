// Command-line options, from tables that also give --help. A value follows its name, or an `=`.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "worker/base/error.h"
#include "worker/base/numbers.h"

struct invocation {
  const char *name, *summary, *example; // For --help.
  char **arguments;                     // After the subcommand's name, ending with NULL.
  char **argv;                          // The whole command line.
};

// Each kind, with the type of the field that it sets.
enum option_kind {
  OPTION_FLAG,     // bool
  OPTION_TEXT,     // const char *
  OPTION_TEXTS,    // struct option_texts; the option may be repeated.
  OPTION_CHOICE,   // int: an index into the value name, which is written "a|b|c".
  OPTION_INTEGER,  // int
  OPTION_INTEGERS, // struct option_integers, written "1,2,3".
  OPTION_NUMBER,   // double
  OPTION_SEED,     // struct option_seed
};

enum { OPTION_MAX_VALUES = 256, OPTION_MAX_TIMEOUT_S = 86400 };

struct option_texts {
  int count;
  const char *items[OPTION_MAX_VALUES];
};

struct option_integers {
  int count;
  int items[OPTION_MAX_VALUES];
};

struct option_seed {
  bool given;
  uint64_t value;
};

// --help shows a field's initial value as the default, unless it is empty or out of range.
struct option {
  const char *name, *value_name;
  enum option_kind kind;
  size_t offset;
  double min, max;
  const char *help;
};

// Options, and the struct whose fields they set.
struct option_set {
  const struct option *options;
  size_t count;
  void *values;
};

#define OPTION_SET(table, values) ((struct option_set){table, COUNT_OF(table), values})

// Reads the invocation's arguments. On --help it prints that, and exits.
bool options_parse(const struct invocation *invocation, const struct option_set *sets,
                   size_t set_count, struct error *error);

// Writes the option's value among `values` as text. If it is empty or out of range, this leaves the
// text as it is, and returns false.
bool option_show(const struct option *option, const void *values, char *text, size_t size);
