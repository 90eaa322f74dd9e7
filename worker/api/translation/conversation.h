// Builds the `messages` of a chat completion from another dialect's blocks or items. What one role
// adds in a row is one message. The values that it is given are borrowed.
#pragma once

#include <jansson.h>

#include "worker/base/array.h"

// A zeroed one is empty.
struct conversation {
  json_t *messages;

  // The message that is open, unless `role` is NULL.
  const char *role;
  json_t *parts, *calls, *call_id;
  struct bytes reasoning;
};

void conversation_add_text(struct conversation *conversation, const char *role, json_t *text);
void conversation_add_reasoning(struct conversation *conversation, const json_t *text);
void conversation_add_call(struct conversation *conversation, json_t *id, json_t *name,
                           json_t *arguments);

// Opens a message of the role "tool", to which its text is then added.
void conversation_open_result(struct conversation *conversation, json_t *call_id);

void conversation_end_message(struct conversation *conversation);

// Returns the messages, and frees the rest.
json_t *conversation_finish(struct conversation *conversation);
