#include "worker/api/responses/responses.h"

#include "worker/api/openai/fields.h"
#include "worker/api/openai/openai.h"
#include "worker/api/openai/out.h"
#include "worker/api/responses/reply.h"
#include "worker/api/translation/conversation.h"
#include "worker/api/translation/translation.h"
#include "worker/base/numbers.h"

static const struct unhonoured UNHONOURED[] = {
    {"background", "false"},
    {"context_management", NULL},
    {"prompt", NULL},
    {"truncation", "\"disabled\""},
};

static const struct renaming RENAMINGS[] = {
    {"messages", "input"},
    {"max_completion_tokens", "max_output_tokens"},
    {"reasoning_effort", "reasoning.effort"},
    {"response_format", "text.format"},
    {"verbosity", "text.verbosity"},
};

static bool refuse_state(const char *name, struct error *error) {
  return error_input(error, "%s: Lockstep stores nothing; send the whole conversation as input",
                     name);
}

static bool check_honoured(const json_t *body, struct error *error) {
  if (field_get(body, "previous_response_id")) return refuse_state("previous_response_id", error);
  if (field_get(body, "conversation")) return refuse_state("conversation", error);
  const json_t *include = field_get(body, "include");
  for (size_t i = 0; i < json_array_size(include); i++)
    if (field_is_text(json_array_get(include, i), "message.output_text.logprobs"))
      return error_input(error, "include: Lockstep has log-probabilities only in completions");
  return fields_check_honoured(body, UNHONOURED, COUNT_OF(UNHONOURED), error) &&
         translation_check_chat_fields(body, error);
}

static json_t *text_of_part(const json_t *part, struct error *error) {
  const json_t *type = field_get(part, "type");
  if (field_is_text(type, "refusal")) return translation_string(part, "refusal", error);
  if (field_is_text(type, "input_text") || field_is_text(type, "output_text") ||
      field_is_text(type, "text"))
    return translation_string(part, "text", error);
  error_input(error, "type: Lockstep takes only input_text and output_text");
  return NULL;
}

static bool add_content(struct conversation *conversation, const char *role, const json_t *item,
                        const char *name, struct error *error) {
  json_t *content = field_get(item, name);
  if (json_is_string(content))
    conversation_add_text(conversation, role, content);
  else if (!json_is_array(content))
    return error_input(error, "%s: it must be a string or a list of parts", name);
  for (size_t i = 0; i < json_array_size(content); i++) {
    json_t *text = text_of_part(json_array_get(content, i), error);
    if (!text) return translation_nest_error(error, "%s[%zu]", name, i);
    conversation_add_text(conversation, role, text);
  }
  return true;
}

// The assistant's items are one turn, and many templates take only one system message.
static bool add_message(struct conversation *conversation, const json_t *item,
                        struct error *error) {
  const json_t *own = field_get(item, "role");
  bool is_system = field_is_text(own, "system") || field_is_text(own, "developer");
  if (field_is_text(own, "user")) {
    conversation_end_message(conversation);
    return add_content(conversation, "user", item, "content", error);
  }
  if (!is_system && !field_is_text(own, "assistant"))
    return error_input(error, "role: it must be user, assistant, system or developer");
  return add_content(conversation, is_system ? "system" : "assistant", item, "content", error);
}

static bool add_reasoning(struct conversation *conversation, const json_t *item,
                          struct error *error) {
  const char *name = json_array_size(field_get(item, "content")) ? "content" : "summary";
  const json_t *parts = field_get(item, name);
  for (size_t i = 0; i < json_array_size(parts); i++) {
    const json_t *text = translation_string(json_array_get(parts, i), "text", error);
    if (!text) return translation_nest_error(error, "%s[%zu]", name, i);
    conversation_add_reasoning(conversation, text);
  }
  return true;
}

static bool add_call(struct conversation *conversation, const json_t *item, struct error *error) {
  json_t *id = translation_string(item, "call_id", error);
  json_t *name = id ? translation_string(item, "name", error) : NULL;
  json_t *arguments = name ? translation_string(item, "arguments", error) : NULL;
  if (arguments) conversation_add_call(conversation, id, name, arguments);
  return arguments != NULL;
}

static bool add_result(struct conversation *conversation, const json_t *item, struct error *error) {
  json_t *id = translation_string(item, "call_id", error);
  if (id) conversation_open_result(conversation, id);
  return id && add_content(conversation, "tool", item, "output", error);
}

static bool add_item(struct conversation *conversation, const json_t *item, struct error *error) {
  const json_t *type = field_get(item, "type");
  if (field_is_text(type, "item_reference")) return refuse_state("type", error);
  if (!type || field_is_text(type, "message")) return add_message(conversation, item, error);
  if (field_is_text(type, "reasoning")) return add_reasoning(conversation, item, error);
  if (field_is_text(type, "function_call")) return add_call(conversation, item, error);
  if (field_is_text(type, "function_call_output")) return add_result(conversation, item, error);
  return error_input(error, "type: Lockstep takes only message, reasoning, function_call and "
                            "function_call_output");
}

static bool translate_input(json_t *body, struct error *error) {
  json_t *input = field_get(body, "input"), *instructions = field_get(body, "instructions");
  if (!json_is_string(input) && !json_array_size(input))
    return error_input(error, "input: it must be a string, or a list of one item or more");
  if (instructions && !translation_string(body, "instructions", error)) return false;
  struct conversation conversation = {0};
  if (json_string_length(instructions))
    conversation_add_text(&conversation, "system", instructions);
  if (json_is_string(input)) conversation_add_text(&conversation, "user", input);
  bool is_valid = true;
  for (size_t i = 0; is_valid && i < json_array_size(input); i++)
    is_valid = add_item(&conversation, json_array_get(input, i), error) ||
               translation_nest_error(error, "input[%zu]", i);
  json_object_set_new(body, "messages", conversation_finish(&conversation));
  return is_valid;
}

// Where Responses has {"type": T, …}, a chat has {"type": T, T: {…}}.
static void set_nested(json_t *body, const char *name, json_t *value, const char *type) {
  if (field_is_text(field_get(value, "type"), type))
    json_object_set_new(body, name, json_pack("{ss sO}", "type", type, type, value));
  else
    translation_set(body, name, value);
}

static bool translate_settings(json_t *body, struct error *error) {
  json_t *text = NULL, *reasoning = NULL;
  if (!field_object(body, "text", &text, error) ||
      !field_object(body, "reasoning", &reasoning, error))
    return false;
  translation_set(body, "max_completion_tokens", field_get(body, "max_output_tokens"));
  translation_set(body, "reasoning_effort", field_get(reasoning, "effort"));
  translation_set(body, "verbosity", field_get(text, "verbosity"));
  set_nested(body, "response_format", field_get(text, "format"), "json_schema");
  set_nested(body, "tool_choice", field_get(body, "tool_choice"), "function");
  return true;
}

// As text, so that the network's thread has only to copy it.
static json_t *spell_repeated_members(const json_t *body) {
  static const char *const MEMBERS[][2] = {
      {"instructions", "null"},
      {"max_output_tokens", "null"},
      {"metadata", "{}"},
      {"parallel_tool_calls", "true"},
      {"reasoning", "null"},
      {"temperature", "null"},
      {"text", "{\"format\":{\"type\":\"text\"}}"},
      {"tool_choice", "\"auto\""},
      {"tools", "[]"},
      {"top_p", "null"},
  };
  struct bytes text = {0};
  for (size_t i = 0; i < COUNT_OF(MEMBERS); i++) {
    const json_t *value = field_get(body, MEMBERS[i][0]);
    out_format(&text, ",\"%s\":%s", MEMBERS[i][0], value ? "" : MEMBERS[i][1]);
    if (value) out_json(&text, value);
  }
  json_t *spelling = json_stringn(text.items, text.count);
  array_free(&text);
  return spelling;
}

static enum outcome read_request(const struct service *service, json_t *body, struct query *query,
                                 struct error *error) {
  if (!check_honoured(body, error)) return OUTCOME_UNSUPPORTED;
  query->kept = spell_repeated_members(body);
  if (!translate_input(body, error) || !translation_tools(body, "function", "parameters", error) ||
      !translate_settings(body, error))
    return OUTCOME_INVALID;
  enum outcome outcome = openai_read_chat(service, body, query, error);
  if (outcome != OUTCOME_OK) translation_rename_error(RENAMINGS, COUNT_OF(RENAMINGS), error);
  return outcome;
}

const struct route OPENAI_RESPONSES = {"POST", "/v1/responses", &RESPONSES_DIALECT,
                                       .read = read_request};
