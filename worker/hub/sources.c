#include "worker/hub/sources.h"

#include "worker/base/file.h"
#include "worker/base/log.h"
#include "worker/base/numbers.h"
#include "worker/hub/files.h"
#include "worker/model/adapter_config.h"
#include "worker/model/layout.h"

// Some trainers leave the base's config.json beside an adapter. In the hub's cache, though, a
// model's weights may only be yet to come.
static bool is_adapter_alone(const char *model, const char *folder) {
  return layout_is_adapter(folder) &&
         (!file_exists(folder, CONFIG_FILE) || strcmp(model, folder) == 0);
}

static char *resolve_base(const char *adapter, unsigned files, struct error *error) {
  struct adapter_config *config = adapter_config_read(adapter, error);
  if (!config) return NULL;
  char *name = adapter_config_base(config);
  char *folder = name ? hub_resolve(name, files, error) : NULL;
  if (!name) error_input(error, "base_model_name_or_path is not set");
  if (!folder)
    error_prefix(error,
                 "%s is an adapter; give it as --adapter and its base as --model, for the "
                 "base is not found",
                 adapter);
  free(name);
  adapter_config_free(config);
  return folder;
}

static bool resolve_folders(const char *model, const char *adapter, unsigned files,
                            struct model_sources *sources, struct error *error) {
  // First, so that a mistyped adapter costs no download of the base.
  if (adapter) {
    sources->adapter = hub_resolve(adapter, HUB_ADAPTER | (files & HUB_TOKENIZER), error);
    if (!sources->adapter) return error_prefix(error, "--adapter");
  }
  char *folder = sources->base = hub_resolve(model, files, error);
  if (!folder || !is_adapter_alone(model, folder)) return folder != NULL;
  if (adapter)
    return error_input(error, "--model %s is an adapter too; give the base that --adapter is for",
                       model);
  sources->adapter = folder;
  sources->base = resolve_base(folder, files, error);
  return sources->base != NULL;
}

static const char *holder_of(const struct model_sources *sources, const char *name) {
  return sources->adapter && file_exists(sources->adapter, name) ? sources->adapter : sources->base;
}

bool sources_resolve(const char *model, const char *adapter, unsigned files,
                     struct model_sources *sources, struct error *error) {
  *sources = (struct model_sources){0};
  if (!resolve_folders(model, adapter, files, sources, error)) return false;
  sources->tokenizer = holder_of(sources, HUB_TOKENIZER_FILE);
  sources->generation = holder_of(sources, GENERATION_FILE);
  return true;
}

void sources_free(struct model_sources *sources) {
  free(sources->base);
  free(sources->adapter);
}

void sources_log_unused(const struct model_sources *sources) {
  static const char *const TEXT_FILES[] = {"tokenizer_config.json", "chat_template.jinja"};
  if (!sources->adapter && file_exists(sources->base, ADAPTER_CONFIG_FILE))
    log_warning("%s holds an adapter beside its weights, which are served without it; to merge it, "
                "give the folder as --adapter too",
                sources->base);
  for (size_t i = 0; i < COUNT_OF(TEXT_FILES); i++)
    if (holder_of(sources, TEXT_FILES[i]) == sources->adapter &&
        sources->tokenizer == sources->base)
      log_warning("the adapter's %s is not used, because it has no " HUB_TOKENIZER_FILE
                  " beside it",
                  TEXT_FILES[i]);
}
