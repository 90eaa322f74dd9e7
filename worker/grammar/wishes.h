// What a request's fields ask of its text, whichever of them it uses.
#pragma once

#include "worker/grammar/calls.h"

struct wishes {
  enum answer { ANSWER_FREE, ANSWER_OBJECT, ANSWER_SCHEMA, ANSWER_REGEX, ANSWER_CHOICE } answer;
  const json_t *value; // The schema, the pattern or the choices.
  const char *field;   // That has it.

  enum { CALLING_NEVER, CALLING_FREELY, CALLING_STRICTLY, CALLING_ALWAYS } calling;
  struct call_wishes calls;
};

// The wishes borrow from the request.
bool wishes_read(struct wishes *wishes, const json_t *request, enum call_format format,
                 struct error *error);
