// What dialects share that rewrite their request, in place, as one for /v1/chat/completions. The
// fields that a dialect does not rewrite keep the meaning that they have there.
#pragma once

#include "worker/api/openai/route.h"

// A member that must be a string. Returns NULL on error.
json_t *translation_string(const json_t *object, const char *name, struct error *error);

// Sets a member to a borrowed value. With NULL, what was sent under the chat's own name stays.
void translation_set(json_t *object, const char *name, json_t *value);

// Replaces each of the `tools` of `body` with OpenAI's form, in a new list. The tools have
// this `type` or none, and their schema in the member `schema_name`.
bool translation_tools(json_t *body, const char *type, const char *schema_name,
                       struct error *error);

// Refuses the fields of a chat whose results a reply of one choice, in blocks, has no place for.
bool translation_check_chat_fields(const json_t *body, struct error *error);

// Puts `format`, a field or an item, before the field that an error names. Returns false.
bool translation_nest_error(struct error *error, const char *format, ...) PRINTF_LIKE(2);

struct renaming {
  const char *chat_name, *own_name;
};

// Has an error name the field that the client sent, not the one that it was rewritten as.
void translation_rename_error(const struct renaming *renamings, size_t count, struct error *error);

// How a dialect streams blocks, each of which is closed before the next is opened.
struct block_events {
  void (*open)(struct reply *reply, size_t index, struct bytes *out);
  void (*add)(struct reply *reply, size_t index, const char *text, size_t size, struct bytes *out);
  void (*close)(struct reply *reply, size_t index, struct bytes *out);
};

void translation_stream_blocks(const struct block_events *events, struct reply *reply,
                               const struct news *news, struct bytes *out);
