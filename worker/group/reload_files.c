#include "worker/group/reload_files.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <unistd.h>

#include "worker/base/file.h"
#include "worker/base/numbers.h"
#include "worker/model/layout.h"

// All that may be read, but for what an index names. Logs and data sets may be links to anywhere.
static const char *const READ_NAMES[] = {"*.json", "*.jinja", "*.safetensors"};
#define NAMED_TEMPLATES "additional_chat_templates"

static bool is_folder(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

char *reload_root_resolve(const char *option, struct error *error) {
  char *root = realpath(option, NULL);
  if (root && is_folder(root)) return root;
  error_input(error, "--reload-root %s: %s", option, strerror(root ? ENOTDIR : errno));
  free(root);
  return NULL;
}

// What follows the root in a real path, or NULL if that is elsewhere.
static const char *part_below(const char *root, const char *real) {
  size_t size = strcmp(root, "/") == 0 ? 0 : strlen(root);
  if (strncmp(real, root, size) != 0) return NULL;
  return real[size] == '/' ? real + size + 1 : real[size] ? NULL : real + size;
}

// Whether the longest start of `path` that exists is under the root.
static bool starts_within(const char *root, const char *path) {
  char *copy = string_format("%s", path), *start = copy, *real;
  while (!(real = realpath(start, NULL)) && strlen(start) > 1) start = dirname(start);
  bool is_within = real && part_below(root, real);
  free(real);
  free(copy);
  return is_within;
}

// The real path, to be freed, or NULL on error. That does not tell what exists outside the root.
static char *resolve(const char *root, const char *path, struct error *error) {
  char *real = realpath(path, NULL);
  int cause = errno;
  if (real && part_below(root, real)) return real;
  if (!real && starts_within(root, path))
    error_input(error, "%s: %s", path, strerror(cause));
  else
    error_input(error, "%s leads outside --reload-root, %s", path, root);
  free(real);
  return NULL;
}

static bool check_entry(const char *root, const char *folder, const char *name,
                        struct error *error) {
  char *path = string_format("%s/%s", folder, name), *real = resolve(root, path, error);
  bool is_within = real != NULL;
  free(real);
  free(path);
  return is_within;
}

static bool check_entries(const char *root, const char *folder, struct error *error) {
  DIR *entries = opendir(folder);
  if (!entries) return error_input(error, "%s: %s", folder, strerror(errno));
  bool are_within = true;
  for (const struct dirent *entry; are_within && (entry = readdir(entries));)
    for (size_t i = 0; i < COUNT_OF(READ_NAMES); i++)
      if (fnmatch(READ_NAMES[i], entry->d_name, 0) == 0)
        are_within = check_entry(root, folder, entry->d_name, error);
  closedir(entries);
  return are_within;
}

static bool check_named_templates(const char *root, const char *folder, struct error *error) {
  if (!file_exists(folder, NAMED_TEMPLATES)) return true;
  char *path = string_format("%s/" NAMED_TEMPLATES, folder);
  bool are_within =
      check_entry(root, folder, NAMED_TEMPLATES, error) && check_entries(root, path, error);
  free(path);
  return are_within;
}

static bool watch(const char *root, const char *folder, const char *name,
                  struct reload_files *files, struct error *error) {
  if (root && !check_entry(root, folder, name, error)) return false;
  struct watched_file file = {.path = string_format("%s/%s", folder, name)};
  file.descriptor = file_open_regular(file.path, NULL, error);
  if (file.descriptor >= 0) fstat(file.descriptor, &file.first);
  array_push(&files->weights, file);
  return file.descriptor >= 0 || error_prefix(error, "%s", file.path);
}

static bool watch_model(const char *root, const char *folder, struct reload_files *files,
                        struct error *error) {
  struct layout layout;
  bool watches = layout_read(folder, &layout, error);
  for (size_t i = 0; watches && i < layout.files.count; i++)
    watches = watch(root, folder, layout.files.items[i], files, error);
  layout_free(&layout);
  return watches;
}

bool reload_files_open(const char *root, const char *path, struct reload_files *files,
                       struct error *error) {
  char *whole = *path == '/' ? string_format("%s", path) : string_format("%s/%s", root, path);
  char *folder = resolve(root, whole, error);
  free(whole);
  *files = (struct reload_files){.folder = folder};
  if (!folder || !check_entries(root, folder, error) || !check_named_templates(root, folder, error))
    return false;
  files->below_root = part_below(root, folder);
  files->is_adapter = layout_is_adapter(folder);
  return files->is_adapter ? watch(root, folder, ADAPTER_WEIGHTS_FILE, files, error)
                           : watch_model(root, folder, files, error);
}

bool reload_files_add_base(const char *root, const char *base, struct reload_files *files,
                           struct error *error) {
  return (!root || check_entries(root, base, error)) && watch_model(root, base, files, error);
}

#define FOR_WEIGHTS(file, files)                                                                   \
  for (const struct watched_file *file = (files)->weights.items;                                   \
       file && file < (files)->weights.items + (files)->weights.count; file++)

void reload_files_close(struct reload_files *files) {
  FOR_WEIGHTS(file, files) {
    if (file->descriptor >= 0) close(file->descriptor);
    free(file->path);
  }
  array_free(&files->weights);
  free(files->folder);
}

static bool refuse_changed(const struct watched_file *file, struct error *error) {
  return error_input(error, "%s has changed during the reload", file->path);
}

bool reload_files_check_names(const struct reload_files *files, struct error *error) {
  FOR_WEIGHTS(file, files) {
    struct stat now;
    if (stat(file->path, &now) != 0 || now.st_dev != file->first.st_dev ||
        now.st_ino != file->first.st_ino)
      return refuse_changed(file, error);
  }
  return true;
}

bool reload_files_check_contents(const struct reload_files *files, struct error *error) {
  FOR_WEIGHTS(file, files) {
    struct stat now;
    if (fstat(file->descriptor, &now) != 0 || now.st_size != file->first.st_size ||
        now.st_mtim.tv_sec != file->first.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != file->first.st_mtim.tv_nsec)
      return refuse_changed(file, error);
  }
  return true;
}
