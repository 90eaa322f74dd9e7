#include "worker/api/translation/conversation.h"

static void open_message(struct conversation *conversation, const char *role) {
  if (conversation->role && strcmp(conversation->role, role) == 0) return;
  conversation_end_message(conversation);
  conversation->role = role;
  conversation->parts = json_array();
  conversation->calls = json_array();
}

void conversation_add_text(struct conversation *conversation, const char *role, json_t *text) {
  open_message(conversation, role);
  json_array_append_new(conversation->parts, json_pack("{ss sO}", "type", "text", "text", text));
}

void conversation_add_reasoning(struct conversation *conversation, const json_t *text) {
  open_message(conversation, "assistant");
  if (conversation->reasoning.count) array_push(&conversation->reasoning, '\n');
  array_append(&conversation->reasoning, json_string_value(text), json_string_length(text));
}

void conversation_add_call(struct conversation *conversation, json_t *id, json_t *name,
                           json_t *arguments) {
  open_message(conversation, "assistant");
  json_array_append_new(conversation->calls,
                        json_pack("{sO ss s{sO sO}}", "id", id, "type", "function", "function",
                                  "name", name, "arguments", arguments));
}

void conversation_open_result(struct conversation *conversation, json_t *call_id) {
  conversation_end_message(conversation);
  open_message(conversation, "tool");
  conversation->call_id = call_id;
}

// One part is given as plain text, which every template takes.
static json_t *make_content(json_t *parts) {
  if (json_array_size(parts) > 1) return json_incref(parts);
  json_t *text = json_object_get(json_array_get(parts, 0), "text");
  return text ? json_incref(text) : json_string("");
}

void conversation_end_message(struct conversation *conversation) {
  if (!conversation->messages) conversation->messages = json_array();
  if (!conversation->role) return;
  struct bytes *reasoning = &conversation->reasoning;
  json_t *thought = reasoning->count ? json_stringn(reasoning->items, reasoning->count) : NULL;
  json_t *calls = json_array_size(conversation->calls) ? conversation->calls : NULL;
  json_array_append_new(conversation->messages,
                        json_pack("{ss so sO* so* sO* sO*}", "role", conversation->role, "content",
                                  make_content(conversation->parts), "reasoning", thought,
                                  "reasoning_content", thought, "tool_calls", calls, "tool_call_id",
                                  conversation->call_id));
  json_decref(conversation->parts);
  json_decref(conversation->calls);
  array_free(reasoning);
  conversation->role = NULL;
  conversation->call_id = NULL;
}

json_t *conversation_finish(struct conversation *conversation) {
  conversation_end_message(conversation);
  return conversation->messages;
}
