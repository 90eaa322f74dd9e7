#include "worker/api/translation/translation.h"

#include <stdarg.h>
#include <stdio.h>

#include "worker/api/openai/fields.h"
#include "worker/base/numbers.h"

json_t *translation_string(const json_t *object, const char *name, struct error *error) {
  json_t *value = field_get(object, name);
  if (json_is_string(value)) return value;
  error_input(error, "%s: it must be a string", name);
  return NULL;
}

void translation_set(json_t *object, const char *name, json_t *value) {
  if (value) json_object_set(object, name, value);
}

static bool add_tool(json_t *tools, const json_t *tool, const char *type, const char *schema_name,
                     struct error *error) {
  if (field_get(tool, "type") && !field_is_text(field_get(tool, "type"), type))
    return error_input(error, "type: Lockstep runs no tools of its own; it must be \"%s\"", type);
  json_t *name = translation_string(tool, "name", error), *schema = NULL;
  if (!name || !field_object(tool, schema_name, &schema, error)) return false;
  json_t *strict = json_is_false(field_get(tool, "strict")) ? NULL : field_get(tool, "strict");
  json_array_append_new(tools,
                        json_pack("{ss s{sO sO* sO* sO*}}", "type", "function", "function", "name",
                                  name, "description", field_get(tool, "description"), "parameters",
                                  schema, "strict", strict));
  return true;
}

bool translation_tools(json_t *body, const char *type, const char *schema_name,
                       struct error *error) {
  const json_t *own = field_get(body, "tools");
  if (!own) return true;
  if (!json_is_array(own)) return error_input(error, "tools: it must be a list");
  json_t *tools = json_array();
  bool is_valid = true;
  for (size_t i = 0; is_valid && i < json_array_size(own); i++)
    is_valid = add_tool(tools, json_array_get(own, i), type, schema_name, error) ||
               translation_nest_error(error, "tools[%zu]", i);
  json_object_set_new(body, "tools", tools);
  return is_valid;
}

bool translation_check_chat_fields(const json_t *body, struct error *error) {
  static const struct unhonoured FIELDS[] = {
      {"n", "1"},
      {"logprobs", "false"},
      {"top_logprobs", "0"},
      {"prompt_logprobs", NULL},
      {"return_token_ids", "false"},
  };
  return fields_check_honoured(body, FIELDS, COUNT_OF(FIELDS), error);
}

bool translation_nest_error(struct error *error, const char *format, ...) {
  char outer[ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(outer, sizeof outer, format, arguments);
  va_end(arguments);
  struct error inner = *error;
  return error_input(error, "%s.%s", outer, inner.message);
}

void translation_rename_error(const struct renaming *renamings, size_t count, struct error *error) {
  struct error old = *error;
  for (const struct renaming *each = renamings; each < renamings + count; each++) {
    size_t size = strlen(each->chat_name);
    if (strncmp(old.message, each->chat_name, size) == 0 && old.message[size] == ':')
      error_input(error, "%s%s", each->own_name, old.message + size);
  }
}

void translation_stream_blocks(const struct block_events *events, struct reply *reply,
                               const struct news *news, struct bytes *out) {
  size_t count = news->choice->blocks.count;
  for (size_t i = news->first_block, size; i < count; i++) {
    if (news_opens_block(news, i) && i > 0) events->close(reply, i - 1, out);
    if (news_opens_block(news, i)) events->open(reply, i, out);
    const char *text = news_text(news, i, &size);
    events->add(reply, i, text, size, out);
  }
  if (news->choice->end != REQUEST_RUNNING && count) events->close(reply, count - 1, out);
}
