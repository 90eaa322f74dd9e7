// lockstep render
#include "worker/base/file.h"
#include "worker/base/json_bounds.h"
#include "worker/base/numbers.h"
#include "worker/chat/template.h"
#include "worker/cli/commands.h"
#include "worker/hub/hub.h"

#define MAX_INPUT_BYTES (64 * MIB)

struct render_options {
  const char *model, *template_file;
};

static const struct option OPTIONS[] = {
    {"--model", "M", OPTION_TEXT, offsetof(struct render_options, model), 0, 0,
     "a folder with the tokenizer's files, or a hub name"},
    {"--chat-template", "FILE", OPTION_TEXT, offsetof(struct render_options, template_file), 0, 0,
     "a Jinja template, in place of the checkpoint's"},
};

// Not json_file_parse, for a template prints 3 and 3.0 differently.
static json_t *read_request(struct error *error) {
  struct bytes input = {0};
  json_t *request = NULL;
  json_error_t why;
  if (file_read_stream(stdin, MAX_INPUT_BYTES, &input, error) &&
      !(request =
            json_bounds_load(input.count ? input.items : "", input.count, JSON_ALLOW_NUL, &why)))
    error_input(error, "invalid JSON at line %d, column %d: %s", why.line, why.column, why.text);
  array_free(&input);
  if (json_is_object(request)) return request;
  if (request) error_input(error, "is not a JSON object with `messages`");
  json_decref(request);
  error_prefix(error, "standard input");
  return NULL;
}

static bool print_prompt(const struct chat_template *template, struct error *error) {
  const char *refusal = chat_template_refusal(template);
  if (refusal) return error_input(error, "%s", refusal);
  json_t *request = read_request(error);
  struct bytes text = {0};
  bool rendered = request && chat_template_render_keeping_null(template, request, &text, error);
  if (rendered) fwrite(text.items, 1, text.count, stdout);
  array_free(&text);
  json_decref(request);
  return rendered;
}

bool render_command(const struct invocation *invocation, struct error *error) {
  struct render_options options = {0};
  if (!options_parse(invocation, &OPTION_SET(OPTIONS, &options), 1, error)) return false;
  char *folder = hub_resolve(options.model, HUB_TOKENIZER, error);
  struct chat_template *template =
      folder ? chat_template_load(folder, options.template_file, error) : NULL;
  free(folder);
  bool printed = template && print_prompt(template, error);
  chat_template_free(template);
  return printed;
}
