// Which files of a model the kinds in `enum hub_files` stand for, and whether a cache has them.
#pragma once

#include "worker/hub/cache.h"
#include "worker/hub/hub.h"

#define HUB_TOKENIZER_FILE "tokenizer.json"
#define HUB_ADAPTER_CONFIG_FILE "adapter_config.json"
#define HUB_ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"

struct hub_small_file {
  const char *name;
  unsigned kinds;
  bool is_usual; // Nearly every model has it.
};

// In order of download, up to one with no name.
extern const struct hub_small_file HUB_SMALL_FILES[];

// Whether the snapshot has the file, or the commit is known not to.
bool hub_files_is_settled(const struct hub_cache *cache, const char *name);

// `files`, or where a model turns out to be an adapter alone, what is wanted of that instead.
unsigned hub_files_wanted(const struct hub_cache *cache, unsigned files, bool offline);

// Whether the cache has those that a model cannot do without.
bool hub_files_suffice(const struct hub_cache *cache, unsigned files, bool offline);

// An optional file that the hub may have and the cache lacks, or NULL.
const char *hub_files_in_doubt(const struct hub_cache *cache, unsigned files);
