#include "worker/text/tokenizer_config.h"

#include "worker/base/file.h"
#include "worker/base/json_file.h"
#include "worker/base/log.h"
#include "worker/base/numbers.h"
#include "worker/text/component.h"

#define EXTRA_TOKENS "extra_special_tokens"
#define ADDITIONAL_TOKENS "additional_special_tokens" // Its name before transformers 5.

static const char *const USUAL_TOKENS[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                           "pad_token", "cls_token", "mask_token"};

struct span tokenizer_config_token_text(const json_t *token) {
  return component_text(json_is_object(token) ? json_object_get(token, "content") : token);
}

static void add_special(json_t *list, json_t *token) {
  if (tokenizer_config_token_text(token).size == 0) return;
  json_t *entry = json_is_object(token) ? json_copy(token) : json_pack("{sO}", "content", token);
  json_object_set(entry, "special", json_true());
  json_array_append_new(list, entry);
}

static void add_all_special(json_t *list, json_t *tokens) {
  const char *name;
  json_t *token;
  json_object_foreach(tokens, name, token) add_special(list, token);
  for (size_t i = 0; i < json_array_size(tokens); i++) add_special(list, json_array_get(tokens, i));
}

static bool names_token(const char *key) {
  size_t size = strlen(key), suffix = strlen("_token");
  return size >= suffix && strcmp(key + size - suffix, "_token") == 0;
}

json_t *tokenizer_config_special_tokens(const json_t *config) {
  json_t *list = json_array(), *value;
  for (size_t i = 0; i < COUNT_OF(USUAL_TOKENS); i++)
    add_special(list, json_object_get(config, USUAL_TOKENS[i]));
  const char *key;
  json_object_foreach((json_t *)config, key, value) {
    if (names_token(key)) add_special(list, value);
  }
  add_all_special(list, json_object_get(config, EXTRA_TOKENS));
  add_all_special(list, json_object_get(config, ADDITIONAL_TOKENS));
  return list;
}

// NULL where there is none to be had: the tokenizer serves without it.
static json_t *read_older_file(const char *folder, const char *name) {
  if (!file_exists(folder, name)) return NULL;
  struct error error;
  json_t *root = json_file_read(folder, name, TOKENIZER_MAX_FILE_BYTES, &error);
  if (!root) log_warning("%s; going on without that file", error.message);
  return root;
}

// The map's names replace the config's, and its lists lengthen the config's.
static void merge_names(json_t *config, json_t *map) {
  const char *key;
  json_t *value;
  json_object_foreach(map, key, value) {
    json_t *own = json_object_get(config, key);
    if (json_is_array(own) && json_is_array(value))
      json_array_extend(own, value);
    else
      json_object_set(config, key, value);
  }
}

// Turns {text: id} into {id: token}.
static json_t *tokens_by_id(const json_t *config, json_t *ids) {
  json_t *special = tokenizer_config_special_tokens(config), *special_by_text = json_object();
  for (size_t i = 0; i < json_array_size(special); i++) {
    struct span text = tokenizer_config_token_text(json_array_get(special, i));
    json_object_setn(special_by_text, text.start, text.size, json_true());
  }
  json_t *by_id = json_object(), *id;
  const char *text;
  json_object_foreach(ids, text, id) {
    char *key = string_format("%.0f", json_number_value(id));
    bool is_special = json_object_get(special_by_text, text);
    json_object_set_new(by_id, key, json_pack("{ss sb}", "content", text, "special", is_special));
    free(key);
  }
  json_decref(special_by_text);
  json_decref(special);
  return by_id;
}

json_t *tokenizer_config_read(const char *folder, struct error *error) {
  json_t *config =
      file_exists(folder, TOKENIZER_CONFIG_FILE)
          ? json_file_read(folder, TOKENIZER_CONFIG_FILE, TOKENIZER_MAX_FILE_BYTES, error)
          : json_object();
  if (!config || json_object_get(config, "added_tokens_decoder")) return config;
  json_t *map = read_older_file(folder, "special_tokens_map.json");
  json_t *ids = read_older_file(folder, "added_tokens.json");
  merge_names(config, map);
  json_object_set_new(config, "added_tokens_decoder", tokens_by_id(config, ids));
  json_decref(map);
  json_decref(ids);
  return config;
}
