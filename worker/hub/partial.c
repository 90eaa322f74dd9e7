#include "worker/hub/partial.h"

#include <dirent.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/base/array.h"
#include "worker/base/random.h"

#define SUFFIX ".incomplete"
enum { RANDOM_DIGITS = 16 };

struct partial {
  char *path;
  struct stat status;
};

struct partials ARRAY_OF(struct partial);

char *hub_partial_fresh_path(const char *blob_path) {
  return string_format("%s.%0*" PRIx64 SUFFIX, blob_path, RANDOM_DIGITS, random_fresh());
}

static bool is_partial_of(const char *name, const char *blob_name) {
  if (strncmp(name, blob_name, strlen(blob_name)) != 0) return false;
  const char *rest = name + strlen(blob_name);
  if (*rest == '.' && strspn(rest + 1, "0123456789abcdef") == RANDOM_DIGITS)
    rest += 1 + RANDOM_DIGITS;
  return strcmp(rest, SUFFIX) == 0;
}

static struct partials list_partials(const char *blob_path) {
  struct partials partials = {0};
  const char *blob_name = strrchr(blob_path, '/') + 1;
  char *folder = string_format("%.*s", (int)(blob_name - blob_path), blob_path);
  DIR *listing = opendir(folder);
  for (const struct dirent *entry; listing && (entry = readdir(listing));) {
    struct partial partial;
    if (!is_partial_of(entry->d_name, blob_name) ||
        fstatat(dirfd(listing), entry->d_name, &partial.status, 0) != 0)
      continue;
    partial.path = string_format("%s%s", folder, entry->d_name);
    array_push(&partials, partial);
  }
  if (listing) closedir(listing);
  free(folder);
  return partials;
}

static void free_partials(struct partials *partials) {
  for (size_t i = 0; i < partials->count; i++) free(partials->items[i].path);
  array_free(partials);
}

char *hub_partial_longest(const char *blob_path, uint64_t *size_bytes) {
  struct partials partials = list_partials(blob_path);
  const char *longest = NULL;
  *size_bytes = 0;
  for (size_t i = 0; i < partials.count; i++) {
    if ((uint64_t)partials.items[i].status.st_size <= *size_bytes) continue;
    *size_bytes = (uint64_t)partials.items[i].status.st_size;
    longest = partials.items[i].path;
  }
  char *path = longest ? string_format("%s", longest) : NULL;
  free_partials(&partials);
  return path;
}

void hub_partial_remove_idle(const char *blob_path, struct timespec when) {
  struct partials partials = list_partials(blob_path);
  for (size_t i = 0; i < partials.count; i++) {
    struct timespec written = partials.items[i].status.st_mtim;
    if (written.tv_sec == when.tv_sec ? written.tv_nsec <= when.tv_nsec
                                      : written.tv_sec < when.tv_sec)
      unlink(partials.items[i].path);
  }
  free_partials(&partials);
}
