// Reads a file by lines, in bounded memory however long they are.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "worker/base/array.h"

struct lines {
  FILE *stream;
  size_t max_bytes;

  // Of the latest line. A line's end is no part of its text or its hash.
  size_t number; // From 1.
  struct bytes text;
  uint64_t hash;
  bool is_too_long; // So the text is only its start.
  bool has_newline;
  bool is_blank;
};

// Returns false at the end of the stream, and on its error.
bool lines_next(struct lines *lines);
