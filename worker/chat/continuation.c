#include "worker/chat/continuation.h"

#include "worker/chat/jinja/jinja.h"

// The space after it shows whether the template trims the message.
#define MARK "CONTINUE_FINAL_MESSAGE_TAG"

bool continuation_mark(json_t *messages, struct error *error) {
  json_t *owner = json_array_get(messages, json_array_size(messages) - 1);
  const json_t *parts = json_object_get(owner, "content");
  const char *member = json_is_array(parts) ? "text" : "content";
  if (json_is_array(parts)) owner = json_array_get(parts, json_array_size(parts) - 1);
  const json_t *text = json_object_get(owner, member);
  if (!json_is_string(text))
    return error_input(error, "continue_final_message: the last message has no text");
  struct bytes marked = {0};
  array_append(&marked, json_string_value(text), json_string_length(text));
  array_append(&marked, MARK " ", strlen(MARK " "));
  json_object_set_new(owner, member, json_stringn_nocheck(marked.items, marked.count));
  array_free(&marked);
  return true;
}

bool continuation_cut(struct bytes *text, size_t start, struct error *error) {
  size_t end = text->count, size = strlen(MARK);
  while (end >= start + size && memcmp(text->items + end - size, MARK, size) != 0) end--;
  bool is_trimmed = end == text->count || text->items[end] != ' ';
  text->count = start;
  if (end < start + size)
    return error_input(error, "continue_final_message: the chat template drops the last message");
  size_t kept = end - size - start;
  text->count += is_trimmed ? jinja_trim_end(text->items + start, kept) : kept;
  return true;
}
