// One model's part of the cache on disk, laid out as huggingface_hub has it:
//
//   models--OWNER--NAME/refs/REVISION           the commit that a branch or tag was seen at
//                       blobs/ETAG              a file's contents
//                       snapshots/COMMIT/FILE   a link to its blob
//                       .no_exist/COMMIT/FILE   a note that the commit has no such file
//   .locks/models--OWNER--NAME/ETAG.lock        held while that blob downloads
#pragma once

#include "worker/base/error.h"

enum { HUB_COMMIT_DIGITS = 40 };

struct hub_cache {
  char *folder, *locks;
  char commit[HUB_COMMIT_DIGITS + 1];
  char *snapshot, *absences; // NULL until the commit is known.
};

bool hub_is_hex(const char *text, unsigned digits);

// Touches nothing on disk. The commit is known if `revision` is one, or has been seen before.
struct hub_cache hub_cache_open(const char *root, const char *repository, const char *revision);
void hub_cache_close(struct hub_cache *cache);

bool hub_cache_set_commit(struct hub_cache *cache, const char *revision, const char *commit,
                          struct error *error);

// Whether the snapshot has the file; whether the commit is known not to have it.
bool hub_cache_has(const struct hub_cache *cache, const char *name);
bool hub_cache_rules_out(const struct hub_cache *cache, const char *name);

// Record the one or the other.
bool hub_cache_link(const struct hub_cache *cache, const char *name, const char *etag,
                    struct error *error);
bool hub_cache_rule_out(const struct hub_cache *cache, const char *name, struct error *error);

// Opens `path` to read and write, creating it and its folders as needed. Returns -1 on error.
int hub_cache_create(const char *path, struct error *error);

// Reports errno as a failure to write `path`, and returns false.
bool hub_cache_cannot_write(const char *path, struct error *error);
