// The files that a reload reads: they must lie under --reload-root, and must not change meanwhile.
#pragma once

#include <sys/stat.h>

#include "worker/base/array.h"
#include "worker/base/error.h"

struct watched_file {
  char *path;
  int descriptor;
  struct stat first;
};

struct reload_files {
  char *folder;           // Absolute, and through no link.
  const char *below_root; // The part of that which is the same on every host.
  bool is_adapter;
  struct ARRAY_OF(struct watched_file) weights;
};

// The real path of --reload-root, to be freed, or NULL on error.
char *reload_root_resolve(const char *option, struct error *error);

// `path` is absolute, or starts at `root`. Links may lead anywhere within the root, as those of a
// hub cache's snapshots do. Close `files` after an error too.
bool reload_files_open(const char *root, const char *path, struct reload_files *files,
                       struct error *error);
// Adds the weights of an adapter's base. `root` is NULL for one that the group was started on.
bool reload_files_add_base(const char *root, const char *base, struct reload_files *files,
                           struct error *error);
void reload_files_close(struct reload_files *files);

// Whether each name of a weights file still leads to the file that it did.
bool reload_files_check_names(const struct reload_files *files, struct error *error);

// Whether none of those files has been written to. One that is open may be renamed or deleted.
bool reload_files_check_contents(const struct reload_files *files, struct error *error);
