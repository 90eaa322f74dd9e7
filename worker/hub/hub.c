#include "worker/hub/hub.h"

#include <errno.h>
#include <sys/stat.h>

#include "worker/base/log.h"
#include "worker/hub/blob.h"
#include "worker/hub/environment.h"
#include "worker/hub/files.h"
#include "worker/model/config.h"
#include "worker/model/layout.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_."

struct hub {
  char *repository; // OWNER/NAME
  const char *revision;
  struct hub_environment environment;
  struct hub_cache cache;
  struct http *http;
};

// The number of parts in `path`, or 0 if one is empty, hidden or has odd characters.
static int count_name_parts(const char *path) {
  for (int count = 1;; count++) {
    size_t size = strspn(path, NAME_CHARACTERS);
    if (size == 0 || *path == '.') return 0;
    if (path[size] != '/') return path[size] ? 0 : count;
    path += size + 1;
  }
}

static char *file_url(const struct hub *hub, const char *revision, const char *name) {
  char *escaped_revision = http_escape(revision), *escaped_name = http_escape(name);
  char *url = string_format("%s/%s/resolve/%s/%s", hub->environment.endpoint, hub->repository,
                            escaped_revision, count_name_parts(name) ? name : escaped_name);
  free(escaped_revision);
  free(escaped_name);
  return url;
}

static bool explain_refusal(const struct hub *hub, const struct http_reply *reply,
                            struct error *error) {
  const char *token_advice = hub->environment.token ? "check that HF_TOKEN has access to it"
                                                    : "set HF_TOKEN to a token with access";
  if (strcmp(reply->error_code, "GatedRepo") == 0)
    return error_input(error, "the model is gated; accept its terms at %s/%s, and %s",
                       hub->environment.endpoint, hub->repository, token_advice);
  if (strcmp(reply->error_code, "RevisionNotFound") == 0)
    return error_input(error, "the hub has no revision %s of this model",
                       hub->cache.snapshot ? hub->cache.commit : hub->revision);
  if (reply->status == 401 || reply->status == 403 || reply->status == 404)
    return error_input(error,
                       "no such folder, and no such model on the hub (HTTP status %ld); check the "
                       "spelling, or if the model is private, %s",
                       reply->status, token_advice);
  return error_failure(error, "the hub answered with HTTP status %ld", reply->status);
}

static bool is_absent_file(const struct http_reply *reply) {
  // Mirrors send no error code.
  return reply->status == 404 &&
         (!*reply->error_code || strcmp(reply->error_code, "EntryNotFound") == 0);
}

// Whether OWNER is a folder here, in which case OWNER/NAME is most likely a mistyped path.
static bool owner_is_folder(const char *repository) {
  char *owner = string_format("%.*s", (int)strcspn(repository, "/"), repository);
  struct stat status;
  bool found = stat(owner, &status) == 0 && S_ISDIR(status.st_mode);
  free(owner);
  return found;
}

// All files come from one commit, even if the branch moves meanwhile.
static bool find_commit(struct hub *hub, struct error *error) {
  char *url = file_url(hub, hub->cache.snapshot ? hub->cache.commit : hub->revision, CONFIG_FILE);
  struct http_reply reply;
  bool answered = http_head(hub->http, url, &reply, error);
  free(url);
  if (!answered) {
    if (owner_is_folder(hub->repository)) error->kind = ERROR_INPUT;
    return error_prefix(error, "no such folder or cached model, and %s cannot be reached",
                        hub->environment.endpoint);
  }
  bool has_commit = hub_is_hex(reply.commit, HUB_COMMIT_DIGITS);
  if (reply.status != 200 && !(has_commit && is_absent_file(&reply)))
    return explain_refusal(hub, &reply, error);
  if (!has_commit)
    return error_failure(error, "%s does not answer like a Hugging Face hub; check HF_ENDPOINT",
                         hub->environment.endpoint);
  return hub->cache.snapshot ||
         hub_cache_set_commit(&hub->cache, hub->revision, reply.commit, error);
}

static bool fetch_url(struct hub *hub, const char *url, const char *name, bool required,
                      struct error *error) {
  struct http_reply reply;
  if (!http_head(hub->http, url, &reply, error))
    return error_prefix(error, "cannot download %s", name);
  if (is_absent_file(&reply))
    return required ? error_input(error, "the model has no %s on the hub", name)
                    : hub_cache_rule_out(&hub->cache, name, error);
  if (reply.status != 200) return explain_refusal(hub, &reply, error);
  // The name of a shard comes from the index, and the label goes to a terminal.
  const char *label = count_name_parts(name) ? name : "weights";
  if (!hub_blob_fetch(&hub->cache, hub->http, url, &reply, label, error))
    return error_prefix(error, "cannot download %s", name);
  return hub_cache_link(&hub->cache, name, reply.etag, error);
}

static bool fetch(struct hub *hub, const char *name, bool required, struct error *error) {
  if (required ? hub_cache_has(&hub->cache, name) : hub_files_is_settled(&hub->cache, name))
    return true;
  char *url = file_url(hub, hub->cache.commit, name);
  bool ok = fetch_url(hub, url, name, required, error);
  free(url);
  return ok;
}

static bool fetch_weights(struct hub *hub, struct error *error) {
  if (!fetch(hub, WEIGHTS_FILE, false, error)) return false;
  if (hub_cache_has(&hub->cache, WEIGHTS_FILE)) return true;
  if (!fetch(hub, INDEX_FILE, false, error)) return false;
  if (!hub_cache_has(&hub->cache, INDEX_FILE))
    return error_input(error,
                       "the model has no %s or %s on the hub; convert .bin weights with "
                       "transformers' save_pretrained, or choose a safetensors checkpoint",
                       WEIGHTS_FILE, INDEX_FILE);
  struct layout layout;
  bool ok = layout_read(hub->cache.snapshot, &layout, error);
  for (size_t i = 0; ok && i < layout.files.count; i++)
    ok = fetch(hub, layout.files.items[i], true, error);
  layout_free(&layout);
  return ok;
}

static bool fetch_adapter(struct hub *hub, struct error *error) {
  if (!fetch(hub, HUB_ADAPTER_CONFIG_FILE, true, error) ||
      !fetch(hub, HUB_ADAPTER_WEIGHTS_FILE, false, error))
    return false;
  return hub_cache_has(&hub->cache, HUB_ADAPTER_WEIGHTS_FILE) ||
         error_input(error,
                     "the adapter has no %s on the hub; convert an adapter_model.bin with PEFT's "
                     "save_pretrained",
                     HUB_ADAPTER_WEIGHTS_FILE);
}

static bool fetch_small_files(struct hub *hub, unsigned files, struct error *error) {
  if (!find_commit(hub, error)) return false;
  for (const struct hub_small_file *file = HUB_SMALL_FILES; file->name; file++) {
    bool is_required = strcmp(file->name, CONFIG_FILE) == 0 &&
                       !hub_cache_has(&hub->cache, HUB_ADAPTER_CONFIG_FILE);
    if (files & file->kinds && !fetch(hub, file->name, is_required, error)) return false;
  }
  // Given this file, the tokenizer's reader can say how to convert it.
  return !(files & HUB_TOKENIZER) || hub_cache_has(&hub->cache, HUB_TOKENIZER_FILE) ||
         fetch(hub, "tokenizer.model", false, error);
}

static void connect_to_hub(struct hub *hub) {
  const struct hub_environment *environment = &hub->environment;
  hub->http = http_open(environment->endpoint, environment->token, environment->stall_timeout_s);
}

static bool download(struct hub *hub, unsigned files, struct error *error) {
  if (hub->environment.offline)
    return error_input(error,
                       "no such folder, and the cache in %s lacks the model or part of it; "
                       "unset HF_HUB_OFFLINE to download it",
                       hub->environment.cache_folder);
  connect_to_hub(hub);
  if (!fetch_small_files(hub, files, error)) return false;
  files = hub_files_wanted(&hub->cache, files, false);
  if (files & HUB_ADAPTER && !fetch_adapter(hub, error)) return false;
  if (!(files & HUB_WEIGHTS)) return true;
  // A model that would be refused is refused now, not after a hundred gigabytes.
  struct model_config config;
  if (files & HUB_CONFIG && !model_config_load(hub->cache.snapshot, &config, error)) return false;
  return fetch_weights(hub, error);
}

// Another program may have cached a model without its optional files. They bear on text alone, so
// only a caller that wants the tokenizer waits for the hub, and not for long.
static void complete(struct hub *hub, unsigned files) {
  if (hub->environment.offline || !(files & HUB_TOKENIZER) ||
      !hub_files_in_doubt(&hub->cache, files))
    return;
  connect_to_hub(hub);
  http_be_brief(hub->http);
  struct error error;
  if (fetch_small_files(hub, files, &error)) return;
  const char *name = hub_files_in_doubt(&hub->cache, files);
  log_warning("%s: serving what is cached, as optional files such as %s could not be looked for "
              "on the hub; HF_HUB_OFFLINE=1 skips the attempt",
              hub->repository, name ? name : "tokenizer.model");
  log_debug("%s: %s", hub->repository, error.message);
}

static char *resolve_name(struct hub *hub, unsigned files, struct error *error) {
  hub->environment = hub_environment_read();
  hub->cache = hub_cache_open(hub->environment.cache_folder, hub->repository, hub->revision);
  files = hub_files_wanted(&hub->cache, files, hub->environment.offline);
  bool is_cached = hub_files_suffice(&hub->cache, files, hub->environment.offline);
  if (is_cached) complete(hub, files);
  bool ok = is_cached || download(hub, files, error);
  char *folder = ok ? string_format("%s", hub->cache.snapshot) : NULL;
  http_close(hub->http);
  hub_cache_close(&hub->cache);
  hub_environment_free(&hub->environment);
  return folder;
}

char *hub_resolve(const char *model, unsigned files, struct error *error) {
  if (!model) {
    error_input(error, "--model is missing: a folder, or a hub name");
    return NULL;
  }
  struct stat status;
  int why_not = stat(model, &status) == 0 ? 0 : errno;
  if (!why_not && S_ISDIR(status.st_mode)) return string_format("%s", model);

  const char *at = strchrnul(model, '@');
  struct hub hub = {.repository = string_format("%.*s", (int)(at - model), model),
                    .revision = *at ? at + 1 : "main"};
  char *folder = NULL;
  if (!why_not)
    error_input(error, "is a file; give the folder that holds %s and the weights", CONFIG_FILE);
  else if (count_name_parts(hub.repository) == 2 && count_name_parts(hub.revision) > 0)
    folder = resolve_name(&hub, files, error);
  else if (why_not == ENOENT)
    error_input(error, "no such folder; give a checkpoint's folder, or a hub model as OWNER/NAME");
  else
    error_input(error, "%s", strerror(why_not));
  if (!folder) error_prefix(error, "%s", model);
  free(hub.repository);
  return folder;
}
