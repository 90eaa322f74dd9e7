#include "worker/hub/files.h"

#include "worker/base/file.h"
#include "worker/model/layout.h"

// CONFIG_FILE and the tokenizer are the last of their kinds, so that a cache which has one of them
// has the files that go with it, even after an interruption.
const struct hub_small_file HUB_SMALL_FILES[] = {
    {GENERATION_FILE, HUB_CONFIG, true},
    {QUANTIZATION_FILE, HUB_CONFIG, false},
    {HUB_ADAPTER_CONFIG_FILE, HUB_CONFIG | HUB_ADAPTER, false},
    {CONFIG_FILE, HUB_CONFIG, true},
    {"tokenizer_config.json", HUB_TOKENIZER, true},
    {"special_tokens_map.json", HUB_TOKENIZER, false},
    {"added_tokens.json", HUB_TOKENIZER, false},
    {"chat_template.jinja", HUB_TOKENIZER, false},
    {"chat_template.json", HUB_TOKENIZER, false},
    {"additional_chat_templates/tool_use.jinja", HUB_TOKENIZER, false},
    {HUB_TOKENIZER_FILE, HUB_TOKENIZER, true},
    {0},
};

bool hub_files_is_settled(const struct hub_cache *cache, const char *name) {
  return hub_cache_has(cache, name) || hub_cache_rules_out(cache, name);
}

unsigned hub_files_wanted(const struct hub_cache *cache, unsigned files, bool offline) {
  bool is_adapter_alone = hub_cache_has(cache, HUB_ADAPTER_CONFIG_FILE) &&
                          !hub_cache_has(cache, CONFIG_FILE) &&
                          (offline || hub_cache_rules_out(cache, CONFIG_FILE));
  return files & HUB_CONFIG && is_adapter_alone ? HUB_ADAPTER | (files & HUB_TOKENIZER) : files;
}

static bool has_weights(const struct hub_cache *cache) {
  struct layout layout;
  struct error ignored;
  bool complete = layout_read(cache->snapshot, &layout, &ignored);
  for (size_t i = 0; complete && i < layout.files.count; i++)
    complete = hub_cache_has(cache, layout.files.items[i]);
  layout_free(&layout);
  return complete;
}

bool hub_files_suffice(const struct hub_cache *cache, unsigned files, bool offline) {
  bool has_config = hub_cache_has(cache, CONFIG_FILE);
  bool has_adapter = hub_cache_has(cache, HUB_ADAPTER_CONFIG_FILE) &&
                     hub_cache_has(cache, HUB_ADAPTER_WEIGHTS_FILE);
  bool has_tokenizer = hub_files_is_settled(cache, HUB_TOKENIZER_FILE) || files & HUB_ADAPTER ||
                       (offline && has_config);
  return cache->snapshot && (!(files & HUB_CONFIG) || has_config) &&
         (!(files & HUB_ADAPTER) || has_adapter) && (!(files & HUB_TOKENIZER) || has_tokenizer) &&
         (!(files & HUB_WEIGHTS) || has_weights(cache));
}

// A download may have been of some files only. A snapshot with no blobs is no download but a copy,
// and is taken to be whole if it has the usual files.
const char *hub_files_in_doubt(const struct hub_cache *cache, unsigned files) {
  bool is_download = file_exists(cache->folder, "blobs");
  for (const struct hub_small_file *file = HUB_SMALL_FILES; file->name; file++)
    if (files & file->kinds && (is_download || file->is_usual) &&
        !hub_files_is_settled(cache, file->name))
      return file->name;
  return NULL;
}
