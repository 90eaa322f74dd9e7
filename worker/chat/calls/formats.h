// Each format's markers, and the reading of its calls.
#pragma once

#include "worker/chat/calls/frame.h"
#include "worker/chat/calls/syntax.h"

struct call {
  const char *name; // Borrowed from the tools.
  struct bytes arguments;
};

struct calls ARRAY_OF(struct call);

struct call_grammar {
  struct frame_field fields[FRAME_MAX_FIELDS + 1];
  const char *bare_openers; // What else may begin a frame, first in a reply or after a call.
  // Appends the calls of a whole frame, from its fields. If it fails, they are all to be dropped.
  bool (*read)(const struct slice *fields, const json_t *tools, struct calls *calls);
};

// By format. That of NONE is zeroed.
extern const struct call_grammar CALL_GRAMMARS[];
