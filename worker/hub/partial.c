#include "worker/hub/partial.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/base/array.h"
#include "worker/base/clock.h"
#include "worker/base/numbers.h"
#include "worker/base/random.h"

#define SUFFIX ".incomplete"
enum { RANDOM_DIGITS = 16, WATCH_S = 1 };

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

uint64_t hub_partial_most_bytes(const char *blob_path) {
  struct partials partials = list_partials(blob_path);
  off_t most = 0;
  for (size_t i = 0; i < partials.count; i++) most = MAX(most, partials.items[i].status.st_size);
  free_partials(&partials);
  return (uint64_t)most;
}

static bool is_foreign(const struct partial *partial, const char *blob_path) {
  return strcmp(partial->path + strlen(blob_path), SUFFIX) == 0;
}

static bool has_grown(const struct partial *partial) {
  struct stat now;
  return stat(partial->path, &now) != 0 || now.st_size != partial->status.st_size;
}

static int longest_first(const void *left, const void *right) {
  const struct partial *a = left, *b = right;
  return (a->status.st_size < b->status.st_size) - (a->status.st_size > b->status.st_size);
}

bool hub_partial_take_idle(const char *blob_path, const char *own_path) {
  struct partials partials = list_partials(blob_path);
  if (partials.count == 0) return false;
  qsort(partials.items, partials.count, sizeof *partials.items, longest_first);
  clock_sleep_s(WATCH_S);
  const struct partial *taken = NULL;
  for (const struct partial *each = partials.items; each < partials.items + partials.count;
       each++) {
    if (has_grown(each)) continue;
    if (!taken && access(each->path, R_OK | W_OK) == 0 && rename(each->path, own_path) == 0)
      taken = each;
    else
      unlink(each->path);
  }
  bool took_foreign = taken && is_foreign(taken, blob_path);
  free_partials(&partials);
  return took_foreign;
}

void hub_partial_remove_all(const char *blob_path) {
  struct partials partials = list_partials(blob_path);
  for (size_t i = 0; i < partials.count; i++)
    if (!is_foreign(&partials.items[i], blob_path)) unlink(partials.items[i].path);
  free_partials(&partials);
}
