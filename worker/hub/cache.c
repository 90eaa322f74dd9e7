#include "worker/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/base/memory.h"

bool hub_is_hex(const char *text, unsigned digits) {
  return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static void use_commit(struct hub_cache *cache, const char *commit) {
  memcpy(cache->commit, commit, sizeof cache->commit);
  cache->snapshot = string_format("%s/snapshots/%s", cache->folder, commit);
  cache->absences = string_format("%s/.no_exist/%s", cache->folder, commit);
}

static void read_ref(struct hub_cache *cache, const char *revision) {
  char *path = string_format("%s/refs/%s", cache->folder, revision);
  FILE *stream = fopen(path, "re");
  free(path);
  if (!stream) return;
  char commit[HUB_COMMIT_DIGITS + 1];
  if (fgets(commit, sizeof commit, stream) && hub_is_hex(commit, HUB_COMMIT_DIGITS))
    use_commit(cache, commit);
  fclose(stream);
}

struct hub_cache hub_cache_open(const char *root, const char *repository, const char *revision) {
  const char *slash = strchr(repository, '/');
  char *name = string_format("models--%.*s--%s", (int)(slash - repository), repository, slash + 1);
  struct hub_cache cache = {.folder = string_format("%s/%s", root, name),
                            .locks = string_format("%s/.locks/%s", root, name)};
  free(name);
  if (hub_is_hex(revision, HUB_COMMIT_DIGITS))
    use_commit(&cache, revision);
  else
    read_ref(&cache, revision);
  return cache;
}

void hub_cache_close(struct hub_cache *cache) {
  free(cache->folder);
  free(cache->locks);
  free(cache->snapshot);
  free(cache->absences);
}

bool hub_cache_cannot_write(const char *path, struct error *error) {
  return error_failure(error, "cannot write %s: %s; HF_HUB_CACHE moves the cache elsewhere", path,
                       strerror(errno));
}

static bool make_parents(const char *path, struct error *error) {
  char *parent = string_format("%s", path);
  bool ok = true;
  for (char *slash = strchr(parent + 1, '/'); ok && slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    ok = mkdir(parent, 0777) == 0 || errno == EEXIST || hub_cache_cannot_write(parent, error);
    *slash = '/';
  }
  free(parent);
  return ok;
}

int hub_cache_create(const char *path, struct error *error) {
  if (!make_parents(path, error)) return -1;
  int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) hub_cache_cannot_write(path, error);
  return descriptor;
}

// Never truncates: one who reads it while others write the same sees all of it or nothing.
static bool write_note(const char *folder, const char *name, const char *text,
                       struct error *error) {
  char *path = string_format("%s/%s", folder, name);
  int descriptor = hub_cache_create(path, error);
  bool ok = descriptor >= 0 && (write(descriptor, text, strlen(text)) == (ssize_t)strlen(text) ||
                                hub_cache_cannot_write(path, error));
  if (descriptor >= 0) close(descriptor);
  free(path);
  return ok;
}

bool hub_cache_set_commit(struct hub_cache *cache, const char *revision, const char *commit,
                          struct error *error) {
  use_commit(cache, commit);
  char *refs = string_format("%s/refs", cache->folder);
  bool ok = write_note(refs, revision, commit, error);
  free(refs);
  return ok;
}

// Unlike file_exists, this takes a link whose blob was deleted for no file.
static bool is_within(const char *folder, const char *name) {
  if (!folder) return false;
  char *path = string_format("%s/%s", folder, name);
  bool found = access(path, F_OK) == 0;
  free(path);
  return found;
}

bool hub_cache_has(const struct hub_cache *cache, const char *name) {
  return is_within(cache->snapshot, name);
}

bool hub_cache_rules_out(const struct hub_cache *cache, const char *name) {
  return is_within(cache->absences, name);
}

bool hub_cache_link(const struct hub_cache *cache, const char *name, const char *etag,
                    struct error *error) {
  char *path = string_format("%s/%s", cache->snapshot, name);
  char *target = string_format("%s../../blobs/%s", strchr(name, '/') ? "../" : "", etag);
  bool ok = make_parents(path, error) &&
            (symlink(target, path) == 0 || errno == EEXIST || hub_cache_cannot_write(path, error));
  free(target);
  free(path);
  return ok;
}

bool hub_cache_rule_out(const struct hub_cache *cache, const char *name, struct error *error) {
  return write_note(cache->absences, name, "", error);
}
