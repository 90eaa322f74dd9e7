#include "worker/chat/files.h"

#include <unistd.h>

#include "worker/base/file.h"
#include "worker/base/json_file.h"
#include "worker/base/numbers.h"
#include "worker/chat/jinja/jinja.h"

#define MAX_SETTINGS_BYTES (64 * MIB)

static const struct {
  const char *name, *file;
} USES[] = {
    [TEMPLATE_DEFAULT] = {"default", "chat_template.jinja"},
    [TEMPLATE_TOOL_USE] = {"tool_use", "additional_chat_templates/tool_use.jinja"},
};

// A missing file is an empty one.
static json_t *read_settings(const char *folder, const char *name, struct error *error) {
  if (!file_exists(folder, name)) return json_object();
  return json_file_read(folder, name, MAX_SETTINGS_BYTES, error);
}

static json_t *read_source(const char *path, struct error *error) {
  static const char POINTER[] = "version https://git-lfs";
  struct bytes text = {0};
  json_t *source = NULL;
  if (file_read(path, JINJA_MAX_SOURCE_BYTES, &text, error)) {
    if (text.count >= strlen(POINTER) && memcmp(text.items, POINTER, strlen(POINTER)) == 0)
      error_input(error, "is a Git LFS pointer, not the file itself; run `git lfs pull`");
    else if (!(source = json_stringn(text.count ? text.items : "", text.count)))
      error_input(error, "is not UTF-8");
  }
  if (!source) error_prefix(error, "%s", path);
  array_free(&text);
  return source;
}

static bool has_source(const struct template_files *files) {
  return files->sources[TEMPLATE_DEFAULT] || files->sources[TEMPLATE_TOOL_USE];
}

// Unlike the user's own file, a checkpoint's may not be a pipe, which could hold up the start.
static json_t *read_checkpoint_source(const char *folder, const char *name, struct error *error) {
  char *path = string_format("%s/%s", folder, name);
  int descriptor = file_open_regular(path, NULL, error);
  json_t *source = descriptor >= 0 ? read_source(path, error) : NULL;
  if (descriptor >= 0)
    close(descriptor);
  else
    error_prefix(error, "%s", path);
  free(path);
  return source;
}

// `entry` is one template, a list of {"name", "template"}, or an object of them by name.
static json_t *find_source(json_t *entry, enum template_use use) {
  if (json_is_string(entry)) return use == TEMPLATE_DEFAULT ? entry : NULL;
  json_t *source = json_object_get(entry, USES[use].name);
  for (size_t i = 0; i < json_array_size(entry); i++) {
    const char *name = json_string_value(json_object_get(json_array_get(entry, i), "name"));
    if (name && strcmp(name, USES[use].name) == 0)
      source = json_object_get(json_array_get(entry, i), "template");
  }
  return json_is_string(source) ? source : NULL;
}

static void take_sources(const json_t *settings, struct template_files *files) {
  for (int use = 0; use < TEMPLATE_USE_COUNT; use++)
    files->sources[use] = json_incref(find_source(json_object_get(settings, "chat_template"), use));
}

// In the order in which transformers prefers them. It reads the last only for a processor.
static bool read_sources(const char *folder, const json_t *settings, struct template_files *files,
                         struct error *error) {
  for (int use = 0; use < TEMPLATE_USE_COUNT; use++) {
    if (!file_exists(folder, USES[use].file)) continue;
    files->sources[use] = read_checkpoint_source(folder, USES[use].file, error);
    if (!files->sources[use]) return false;
  }
  if (!has_source(files)) take_sources(settings, files);
  if (has_source(files)) return true;
  json_t *processor_settings = read_settings(folder, "chat_template.json", error);
  if (!processor_settings) return false;
  take_sources(processor_settings, files);
  json_decref(processor_settings);
  return has_source(files) ||
         error_input(error, "the checkpoint has no default chat template; use a model that was "
                            "tuned for chat, or give --chat-template");
}

// A token is its text, or an object with that as its "content".
static void take_tokens(json_t *settings, const char *suffix, json_t *tokens) {
  for (void *at = json_object_iter(settings); at; at = json_object_iter_next(settings, at)) {
    const char *name = json_object_iter_key(at);
    json_t *token = json_object_iter_value(at);
    if (json_is_object(token)) token = json_object_get(token, "content");
    if (json_is_string(token) && strlen(name) >= strlen(suffix) &&
        strcmp(name + strlen(name) - strlen(suffix), suffix) == 0)
      json_object_set(tokens, name, token);
  }
}

static bool read_tokens(const char *folder, json_t *settings, json_t *tokens, struct error *error) {
  take_tokens(settings, "_token", tokens);
  take_tokens(json_object_get(settings, "extra_special_tokens"), "", tokens);
  // Only checkpoints older than this key keep their special tokens in a file of their own.
  if (json_object_get(settings, "added_tokens_decoder")) return true;
  json_t *map = read_settings(folder, "special_tokens_map.json", error);
  if (!map) return false;
  take_tokens(map, "_token", tokens);
  json_decref(map);
  return true;
}

bool template_files_read(const char *folder, const char *file, struct template_files *files,
                         struct error *error) {
  *files = (struct template_files){.special_tokens = json_object()};
  if (file && !(files->sources[TEMPLATE_DEFAULT] = read_source(file, error))) return false;
  json_t *settings = read_settings(folder, "tokenizer_config.json", error);
  bool read = settings && read_tokens(folder, settings, files->special_tokens, error) &&
              (file || read_sources(folder, settings, files, error));
  json_decref(settings);
  return read;
}

void template_files_free(struct template_files *files) {
  for (int use = 0; use < TEMPLATE_USE_COUNT; use++) json_decref(files->sources[use]);
  json_decref(files->special_tokens);
}
