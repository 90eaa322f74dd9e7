#include "worker/api/anthropic/anthropic.h"

#include "worker/api/anthropic/reply.h"
#include "worker/api/openai/fields.h"
#include "worker/api/openai/openai.h"
#include "worker/api/openai/out.h"
#include "worker/api/translation/conversation.h"
#include "worker/api/translation/translation.h"
#include "worker/base/numbers.h"

static const struct unhonoured UNHONOURED[] = {{"container", NULL}, {"mcp_servers", NULL}};

static const struct renaming RENAMINGS[] = {
    {"stop", "stop_sequences"},
    {"reasoning_effort", "output_config.effort"},
    {"response_format", "output_config.format"},
};

static bool add_content(struct conversation *conversation, const char *role, const json_t *owner,
                        const char *name, struct error *error);

static bool add_call(struct conversation *conversation, const json_t *block, struct error *error) {
  json_t *id = translation_string(block, "id", error), *input = field_get(block, "input");
  json_t *name = id ? translation_string(block, "name", error) : NULL;
  if (!name) return false;
  if (!json_is_object(input)) return error_input(error, "input: it must be an object");
  conversation_add_call(conversation, id, name, input);
  return true;
}

static bool add_result(struct conversation *conversation, const json_t *block,
                       struct error *error) {
  json_t *id = translation_string(block, "tool_use_id", error);
  if (!id) return false;
  conversation_open_result(conversation, id);
  return !field_get(block, "content") || add_content(conversation, "tool", block, "content", error);
}

static bool add_block(struct conversation *conversation, const char *role, const json_t *block,
                      struct error *error) {
  const json_t *type = field_get(block, "type");
  bool is_user = strcmp(role, "user") == 0, is_assistant = strcmp(role, "assistant") == 0;
  if (field_is_text(type, "text")) {
    json_t *text = translation_string(block, "text", error);
    if (text) conversation_add_text(conversation, role, text);
    return text != NULL;
  }
  if (is_assistant && field_is_text(type, "thinking")) {
    json_t *text = translation_string(block, "thinking", error);
    if (text) conversation_add_reasoning(conversation, text);
    return text != NULL;
  }
  // Only Anthropic's models can read it.
  if (is_assistant && field_is_text(type, "redacted_thinking")) return true;
  if (is_assistant && field_is_text(type, "tool_use")) return add_call(conversation, block, error);
  if (is_user && field_is_text(type, "tool_result")) return add_result(conversation, block, error);
  return error_input(error, "type: Lockstep takes only blocks of text%s here",
                     is_assistant ? ", thinking and tool_use"
                     : is_user    ? " and tool_result"
                                  : "");
}

static bool add_content(struct conversation *conversation, const char *role, const json_t *owner,
                        const char *name, struct error *error) {
  json_t *content = field_get(owner, name);
  if (json_is_string(content))
    conversation_add_text(conversation, role, content);
  else if (!json_is_array(content))
    return error_input(error, "%s: it must be a string or a list of blocks", name);
  for (size_t i = 0; i < json_array_size(content); i++)
    if (!add_block(conversation, role, json_array_get(content, i), error))
      return translation_nest_error(error, "%s[%zu]", name, i);
  return true;
}

static bool add_message(struct conversation *conversation, const json_t *message,
                        struct error *error) {
  static const char *const ROLES[] = {"user", "assistant", "system"};
  for (size_t i = 0; i < COUNT_OF(ROLES); i++)
    if (field_is_text(field_get(message, "role"), ROLES[i]))
      return add_content(conversation, ROLES[i], message, "content", error);
  return error_input(error, "role: it must be user, assistant or system");
}

// A last message of the assistant's is the start of its reply.
static bool translate_messages(json_t *body, struct error *error) {
  const json_t *own = field_get(body, "messages");
  if (!json_array_size(own)) return error_input(error, "messages: it must be a list of messages");
  struct conversation conversation = {0};
  bool is_valid =
      !field_get(body, "system") || add_content(&conversation, "system", body, "system", error);
  for (size_t i = 0; is_valid && i < json_array_size(own); i++)
    is_valid = add_message(&conversation, json_array_get(own, i), error) ||
               translation_nest_error(error, "messages[%zu]", i);
  if (conversation.role && strcmp(conversation.role, "assistant") == 0) {
    json_object_set(body, "continue_final_message", json_true());
    json_object_set(body, "add_generation_prompt", json_false());
  }
  json_object_set_new(body, "messages", conversation_finish(&conversation));
  return is_valid;
}

static bool translate_tool_choice(json_t *body, struct error *error) {
  json_t *choice = NULL;
  bool calls_once = false;
  if (!field_object(body, "tool_choice", &choice, error)) return false;
  if (!choice) return true;
  json_t *type = translation_string(choice, "type", error);
  if (!type || !field_flag(choice, "disable_parallel_tool_use", &calls_once, error))
    return translation_nest_error(error, "tool_choice");
  json_object_set(body, "parallel_tool_calls", json_boolean(!calls_once));
  if (field_is_text(type, "any"))
    json_object_set_new(body, "tool_choice", json_string("required"));
  else if (field_is_text(type, "tool"))
    json_object_set_new(body, "tool_choice",
                        json_pack("{ss s{sO*}}", "type", "function", "function", "name",
                                  field_get(choice, "name")));
  else
    json_object_set(body, "tool_choice", type);
  return true;
}

static bool translate_thinking(json_t *body, struct error *error) {
  json_t *thinking = NULL, *arguments = NULL;
  if (!field_object(body, "thinking", &thinking, error) ||
      !field_object(body, "chat_template_kwargs", &arguments, error))
    return false;
  if (!thinking) return true;
  const json_t *type = field_get(thinking, "type");
  bool thinks = field_is_text(type, "enabled") || field_is_text(type, "adaptive");
  if (!thinks && !field_is_text(type, "disabled"))
    return error_input(error, "thinking.type: it must be enabled, adaptive or disabled");
  if (!arguments) json_object_set_new(body, "chat_template_kwargs", arguments = json_object());
  if (!field_get(arguments, "enable_thinking"))
    json_object_set(arguments, "enable_thinking", json_boolean(thinks));
  return true;
}

static bool translate_output_config(json_t *body, struct error *error) {
  json_t *config = NULL;
  if (!field_object(body, "output_config", &config, error)) return false;
  json_t *effort = field_get(config, "effort");
  if (effort && !field_is_text(effort, "high")) // Which is the default.
    json_object_set(body, "reasoning_effort", effort);
  json_t *format = field_get(config, "format");
  if (!format) format = field_get(body, "output_format"); // Its name while it was a beta.
  if (!format) return true;
  if (!field_is_text(field_get(format, "type"), "json_schema"))
    return error_input(error, "output_config.format: its type must be json_schema");
  json_object_set_new(body, "response_format",
                      json_pack("{ss sO}", "type", "json_schema", "json_schema", format));
  return true;
}

static bool translate(json_t *body, struct error *error) {
  translation_set(body, "stop", field_get(body, "stop_sequences"));
  return fields_check_honoured(body, UNHONOURED, COUNT_OF(UNHONOURED), error) &&
         translation_check_chat_fields(body, error) && translate_messages(body, error) &&
         translation_tools(body, "custom", "input_schema", error) &&
         translate_tool_choice(body, error) && translate_thinking(body, error) &&
         translate_output_config(body, error);
}

// Clients must send max_tokens, and rarely know the context. As at Anthropic, that ends a reply
// too, unless the prompt is to give way.
static enum outcome fit_max_tokens(const struct service *service, struct query *query,
                                   struct error *error) {
  if (query->params.kept_tokens == KEEP_WHAT_FITS) return query_prepare(service, query, error);
  uint32_t max_tokens = query->params.max_tokens;
  query->params.max_tokens = 0;
  enum outcome outcome = query_prepare(service, query, error);
  if (query->prompts.items->ids.count + max_tokens <= (size_t)service->max_context)
    query->params.max_tokens = max_tokens;
  return outcome;
}

static enum outcome read_request(const struct service *service, json_t *body, struct query *query,
                                 struct error *error) {
  bool is_valid =
      (field_get(body, "max_tokens") || error_input(error, "max_tokens: it is required")) &&
      translate(body, error);
  enum outcome outcome = is_valid ? openai_read_chat(service, body, query, error) : OUTCOME_INVALID;
  if (outcome == OUTCOME_OK) outcome = fit_max_tokens(service, query, error);
  if (outcome != OUTCOME_OK) translation_rename_error(RENAMINGS, COUNT_OF(RENAMINGS), error);
  return outcome;
}

static enum outcome count_tokens(const struct service *service, json_t *body, struct bytes *out,
                                 struct error *error) {
  struct token_ids ids = {0};
  enum outcome outcome =
      translate(body, error) ? openai_tokenize_chat(service, body, &ids, error) : OUTCOME_INVALID;
  if (outcome == OUTCOME_OK)
    out_format(out, "{\"input_tokens\":%zu}", ids.count);
  else
    translation_rename_error(RENAMINGS, COUNT_OF(RENAMINGS), error);
  array_free(&ids);
  return outcome;
}

const struct route ANTHROPIC_MESSAGES = {"POST", "/v1/messages", &ANTHROPIC_DIALECT,
                                         .read = read_request};
const struct route ANTHROPIC_COUNT_TOKENS = {"POST", "/v1/messages/count_tokens",
                                             &ANTHROPIC_DIALECT, .answer = count_tokens};
