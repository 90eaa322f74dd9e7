#include "worker/chat/template.h"

#include "worker/base/numbers.h"
#include "worker/chat/continuation.h"
#include "worker/chat/files.h"
#include "worker/chat/jinja/jinja.h"
#include "worker/chat/messages.h"

enum { MAX_SAMPLE_STEPS = JINJA_MAX_STEPS / 100 }; // So that no template holds up the start.

struct parsed {
  struct jinja *jinja; // NULL if there is none that we can use.
  struct error refusal;
  struct message_form form;
};

struct chat_template {
  struct template_files files;
  struct parsed parsed[TEMPLATE_USE_COUNT];
};

// Renders a short chat, with each content as a text or as a list of one part.
static bool render_sample(const struct chat_template *template, const struct jinja *jinja,
                          size_t first_role, bool has_parts, struct bytes *text) {
  static const char *const ROLES[] = {"system", "user", "assistant", "user"};
  json_t *messages = json_array();
  for (size_t i = first_role; i < COUNT_OF(ROLES); i++) {
    json_t *content = json_sprintf("Sample %zu", i);
    if (has_parts) content = json_pack("[{s:s, s:o}]", "type", "text", "text", content);
    json_array_append_new(messages, json_pack("{s:s, s:o}", "role", ROLES[i], "content", content));
  }
  json_t *variables = json_pack("{s:o, s:n, s:n, s:b}", "messages", messages, "tools", "documents",
                                "add_generation_prompt", true);
  json_object_update_missing(variables, template->files.special_tokens);
  struct jinja_input input = {.variables = variables, .max_steps = MAX_SAMPLE_STEPS};
  bool rendered = jinja_render(jinja, input, text, &(struct error){0});
  json_decref(variables);
  return rendered;
}

// Given a list of parts, a template that expects text may well print the list. So only one that is
// seen to treat the two alike gets lists. Some refuse a system message in either form.
static bool takes_parts(const struct chat_template *template, const struct jinja *jinja) {
  struct bytes of_text = {0}, of_parts = {0};
  size_t first_role = render_sample(template, jinja, 0, false, &of_text) ? 0 : 1;
  bool takes_text = first_role == 0 || render_sample(template, jinja, 1, false, &of_text);
  bool takes = render_sample(template, jinja, first_role, true, &of_parts) &&
               (!takes_text || (of_text.count == of_parts.count &&
                                memcmp(of_text.items, of_parts.items, of_text.count) == 0));
  array_free(&of_text);
  array_free(&of_parts);
  return takes;
}

static void parse(struct chat_template *template, enum template_use use) {
  struct parsed *parsed = &template->parsed[use];
  const json_t *source = template->files.sources[use];
  if (!source) {
    error_input(&parsed->refusal, "the checkpoint's only chat template is for requests with tools");
    return;
  }
  const char *text = json_string_value(source);
  parsed->jinja = jinja_parse(text, json_string_length(source), &parsed->refusal);
  if (!parsed->jinja) {
    error_prefix(&parsed->refusal, "the chat template cannot be used");
    return;
  }
  parsed->form.takes_parts = takes_parts(template, parsed->jinja);
  parsed->form.knows_developer = strstr(text, "'developer'") || strstr(text, "\"developer\"");
}

struct chat_template *chat_template_load(const char *folder, const char *file,
                                         struct error *error) {
  struct chat_template *template = NEW(struct chat_template, 1);
  struct parsed *first = &template->parsed[TEMPLATE_DEFAULT];
  if (template_files_read(folder, file, &template->files, &first->refusal)) {
    for (int use = 0; use < TEMPLATE_USE_COUNT; use++) parse(template, use);
  } else {
    template_files_free(&template->files);
    template->files = (struct template_files){0};
  }
  if (!file || first->jinja) return template;
  error_input(error, "--chat-template: %s", first->refusal.message);
  chat_template_free(template);
  return NULL;
}

void chat_template_free(struct chat_template *template) {
  if (!template) return;
  for (int use = 0; use < TEMPLATE_USE_COUNT; use++) jinja_free(template->parsed[use].jinja);
  template_files_free(&template->files);
  free(template);
}

const char *chat_template_refusal(const struct chat_template *template) {
  const struct parsed *parsed = template->parsed;
  if (parsed[TEMPLATE_DEFAULT].jinja || parsed[TEMPLATE_TOOL_USE].jinja) return NULL;
  return parsed[TEMPLATE_DEFAULT].refusal.message;
}

static enum template_use choose(const struct chat_template *template, bool has_tools) {
  return has_tools && template->files.sources[TEMPLATE_TOOL_USE] ? TEMPLATE_TOOL_USE
                                                                 : TEMPLATE_DEFAULT;
}

const char *chat_template_source(const struct chat_template *template) {
  const json_t *source = template->files.sources[choose(template, true)];
  return source ? json_string_value(source) : "";
}

// As in vLLM, `chat_template_kwargs` overrides the request's own members. NULL for null.
static json_t *find_member(const json_t *request, const char *name) {
  json_t *member = json_object_get(json_object_get(request, "chat_template_kwargs"), name);
  if (!member || json_is_null(member)) member = json_object_get(request, name);
  return json_is_null(member) ? NULL : member;
}

// An empty list is none, or templates would announce tools and then name none.
static bool set_objects(const json_t *request, const char *name, json_t *variables,
                        struct error *error) {
  json_t *list = find_member(request, name);
  if (list && !json_is_array(list)) return error_input(error, "%s must be a list", name);
  for (size_t i = 0; i < json_array_size(list); i++)
    if (!json_is_object(json_array_get(list, i)))
      return error_input(error, "%s[%zu] must be an object", name, i);
  json_object_set(variables, name, json_array_size(list) ? list : json_null());
  return true;
}

static bool read_flag(const json_t *request, const char *name, bool *flag, struct error *error) {
  const json_t *member = find_member(request, name);
  if (member && !json_is_boolean(member)) return error_input(error, "%s must be a boolean", name);
  if (member) *flag = json_is_true(member);
  return true;
}

// All but the messages.
static bool set_variables(const json_t *request, json_t *variables, bool *continues,
                          struct error *error) {
  json_t *kwargs = json_object_get(request, "chat_template_kwargs");
  if (kwargs && !json_is_null(kwargs) && json_object_update(variables, kwargs) != 0)
    return error_input(error, "chat_template_kwargs must be an object");
  if (json_object_get(kwargs, "messages") || json_object_get(kwargs, "chat_template"))
    return error_input(error, "chat_template_kwargs cannot replace messages or chat_template");
  if (!read_flag(request, "continue_final_message", continues, error)) return false;
  bool opens_turn = !*continues;
  if (!read_flag(request, "add_generation_prompt", &opens_turn, error)) return false;
  if (opens_turn && *continues)
    return error_input(error,
                       "continue_final_message and add_generation_prompt exclude each other");
  json_object_set_new(variables, "add_generation_prompt", json_boolean(opens_turn));
  return set_objects(request, "tools", variables, error) &&
         set_objects(request, "documents", variables, error);
}

static bool render(const struct chat_template *template, const json_t *request, bool keeps_null,
                   json_t *variables, struct bytes *text, struct error *error) {
  bool continues = false;
  if (!set_variables(request, variables, &continues, error)) return false;
  bool has_tools = json_is_array(json_object_get(variables, "tools"));
  const struct parsed *parsed = &template->parsed[choose(template, has_tools)];
  if (!parsed->jinja) return error_input(error, "%s", parsed->refusal.message);
  struct message_form form = parsed->form;
  form.keeps_null = keeps_null;
  json_t *messages = messages_normalize(json_object_get(request, "messages"), form, error);
  if (!messages) return false;
  json_object_set_new(variables, "messages", messages);
  if (continues && !continuation_mark(messages, error)) return false;
  size_t start = text->count;
  struct jinja_input input = {.variables = variables, .now = time(NULL)};
  if (!jinja_render(parsed->jinja, input, text, error))
    return error_prefix(error, "the chat template refuses these messages");
  return !continues || continuation_cut(text, start, error);
}

static bool render_afresh(const struct chat_template *template, const json_t *request,
                          bool keeps_null, struct bytes *text, struct error *error) {
  // A deep copy, since jansson reads its reference counts without atomics.
  json_t *variables = json_deep_copy(template->files.special_tokens);
  if (!variables) variables = json_object();
  bool rendered = render(template, request, keeps_null, variables, text, error);
  json_decref(variables);
  return rendered;
}

bool chat_template_render(const struct chat_template *template, const json_t *request,
                          struct bytes *text, struct error *error) {
  return render_afresh(template, request, false, text, error);
}

bool chat_template_render_keeping_null(const struct chat_template *template, const json_t *request,
                                       struct bytes *text, struct error *error) {
  return render_afresh(template, request, true, text, error);
}
