// Checks messages in OpenAI's form, and puts them in the form that templates are written for.
#pragma once

#include <jansson.h>

#include "worker/base/error.h"

struct message_form {
  bool takes_parts;     // Content may stay a list of text parts. Else they are joined by newlines.
  bool knows_developer; // Else that role becomes "system".
  bool keeps_null;      // Else null content becomes an empty text.
};

// Returns a new list, or NULL on error. Its messages and their lists of parts are copies, which the
// caller may change.
json_t *messages_normalize(const json_t *messages, struct message_form form, struct error *error);
