#include "worker/base/file.h"

#include <errno.h>
#include <sys/stat.h>

enum { READ_BYTES = 1 << 16 };

bool file_exists(const char *folder, const char *name) {
  char *path = string_format("%s/%s", folder, name);
  struct stat status;
  bool exists = lstat(path, &status) == 0;
  free(path);
  return exists;
}

bool file_read_stream(FILE *stream, size_t max_bytes, struct bytes *contents, struct error *error) {
  while (!feof(stream)) {
    array_reserve(contents, READ_BYTES);
    contents->count += fread(contents->items + contents->count, 1, READ_BYTES, stream);
    if (ferror(stream)) return error_input(error, "%s", strerror(errno));
    if (contents->count > max_bytes)
      return error_input(error, "larger than the limit of %zu bytes", max_bytes);
  }
  return true;
}

static bool starts_with(const char *text, size_t size, const char *prefix) {
  return size >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

json_t *file_parse_json(const char *text, size_t size, struct error *error) {
  if (starts_with(text, size, "version https://git-lfs")) {
    error_input(error, "is a Git LFS pointer, not the file itself; run `git lfs pull`");
    return NULL;
  }
  size_t mark = starts_with(text, size, "\xef\xbb\xbf") ? 3 : 0;
  json_error_t why;
  json_t *root =
      json_loadb(text + mark, size - mark, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &why);
  if (json_is_object(root)) return root;
  if (root)
    error_input(error, "is not a JSON object");
  else
    error_input(error, "invalid JSON at line %d, column %d: %s", why.line, why.column, why.text);
  json_decref(root);
  return NULL;
}

json_t *file_read_json(const char *folder, const char *name, size_t max_bytes,
                       struct error *error) {
  char *path = string_format("%s/%s", folder, name);
  struct bytes contents = {0};
  json_t *root = NULL;
  FILE *stream = fopen(path, "rbe");
  if (!stream)
    error_input(error, "%s", strerror(errno));
  else if (file_read_stream(stream, max_bytes, &contents, error))
    root = file_parse_json(contents.items, contents.count, error);
  if (!root) error_prefix(error, "%s", path);
  if (stream) fclose(stream);
  array_free(&contents);
  free(path);
  return root;
}
