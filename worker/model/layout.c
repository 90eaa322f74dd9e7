#include "worker/model/layout.h"

#include <dirent.h>
#include <fnmatch.h>

#include "worker/base/file.h"
#include "worker/base/json_file.h"
#include "worker/base/numbers.h"
#include "worker/model/settings.h"

// What people have in place of the weights, the most telling first.
static const struct {
  const char *pattern, *remedy;
} OTHER_FORMATS[] = {
    {"*-of-*.safetensors", "that is a shard, and its index is missing: " INDEX_FILE},
    {"adapter_model.*", "give that as --adapter, and its base as --model"},
    {"consolidated*", "use the model's Hugging Face checkpoint"},
    {"*.safetensors", "if that is a shard, " INDEX_FILE " is missing; if it is the whole model, "
                      "rename it " WEIGHTS_FILE},
    {"*model*.bin",
     "to convert it to safetensors, load it in transformers and call save_pretrained"},
    {"*.gguf", "GGUF is not supported, so use the model's safetensors checkpoint"},
};

static bool refuse_other_format(const char *folder, struct error *error) {
  error_input(error, "%s has no %s or %s; download the model's weights", folder, WEIGHTS_FILE,
              INDEX_FILE);
  DIR *entries = opendir(folder);
  if (!entries) return false;
  size_t best = COUNT_OF(OTHER_FORMATS);
  for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries)) {
    for (size_t i = 0; i < best; i++) {
      if (fnmatch(OTHER_FORMATS[i].pattern, entry->d_name, 0) != 0) continue;
      best = i;
      error_input(error, "%s has %s but no %s; %s", folder, entry->d_name, WEIGHTS_FILE,
                  OTHER_FORMATS[i].remedy);
    }
  }
  closedir(entries);
  return false;
}

static bool is_file_name(const char *name) {
  return name && *name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static bool is_listed(const struct layout *layout, const char *name) {
  for (size_t i = layout->files.count; i > 0; i--)
    if (strcmp(layout->files.items[i - 1], name) == 0) return true;
  return false;
}

static bool list_indexed_files(struct layout *layout, struct error *error) {
  json_t *weight_map = json_object_get(layout->index, "weight_map");
  if (!json_object_size(weight_map)) return error_input(error, "weight_map is missing or empty");
  const char *tensor;
  json_t *value;
  json_object_foreach(weight_map, tensor, value) {
    const char *name = plain_string(value);
    if (!is_file_name(name))
      return error_input(error, "%s must be in a file directly within the checkpoint's folder",
                         tensor);
    if (is_listed(layout, name)) continue;
    if (layout->files.count == LAYOUT_MAX_FILES)
      return error_input(error, "names more than the limit of %d files", LAYOUT_MAX_FILES);
    array_push(&layout->files, name);
  }
  return true;
}

bool layout_read(const char *folder, struct layout *layout, struct error *error) {
  *layout = (struct layout){0};
  if (file_exists(folder, WEIGHTS_FILE)) {
    array_push(&layout->files, WEIGHTS_FILE);
    return true;
  }
  if (!file_exists(folder, INDEX_FILE)) return refuse_other_format(folder, error);
  layout->index = json_file_read(folder, INDEX_FILE, LAYOUT_MAX_INDEX_BYTES, error);
  if (!layout->index) return false;
  return list_indexed_files(layout, error) || error_prefix(error, "%s/%s", folder, INDEX_FILE);
}

void layout_free(struct layout *layout) {
  array_free(&layout->files);
  json_decref(layout->index);
}

bool layout_is_adapter(const char *folder) {
  return file_exists(folder, ADAPTER_CONFIG_FILE) && !file_exists(folder, WEIGHTS_FILE) &&
         !file_exists(folder, INDEX_FILE);
}

bool layout_places(const struct layout *layout, const char *tensor, const char *file) {
  const json_t *weight_map = json_object_get(layout->index, "weight_map");
  const char *name = json_string_value(json_object_get(weight_map, tensor));
  return name && strcmp(name, file) == 0;
}
