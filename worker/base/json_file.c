#include "worker/base/json_file.h"

#include "worker/base/file.h"
#include "worker/base/numbers.h"
#include "worker/base/utf8.h"

static bool starts_with(const char *text, size_t size, const char *prefix) {
  return size >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

// The size of the word that `text` starts with, if it is one of Python's for a float that is not
// finite. Else 0.
static size_t non_finite_bytes(const char *text, size_t size) {
  static const char *const WORDS[] = {"NaN", "Infinity", "-Infinity"};
  for (size_t i = 0; i < COUNT_OF(WORDS); i++)
    if (starts_with(text, size, WORDS[i])) return strlen(WORDS[i]);
  return 0;
}

static struct bytes quote_non_finite(const char *text, size_t size) {
  struct bytes result = {0};
  bool in_string = false;
  for (size_t at = 0, taken; at < size; at += taken) {
    size_t word_bytes = in_string ? 0 : non_finite_bytes(text + at, size - at);
    size_t plain_bytes = text[at] == '\\' ? MIN(size - at, 2) : 1;
    taken = word_bytes ? word_bytes : plain_bytes;
    if (text[at] == '"') in_string = !in_string;
    if (word_bytes) array_push(&result, '"');
    array_append(&result, text + at, taken);
    if (word_bytes) array_push(&result, '"');
  }
  return result;
}

static json_t *load(const char *text, size_t size, json_error_t *why) {
  const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;
  json_t *root = json_loadb(text, size, flags, why);
  if (root) return root;
  struct bytes quoted = quote_non_finite(text, size);
  if (quoted.count > size) root = json_loadb(quoted.items, quoted.count, flags, why);
  array_free(&quoted);
  return root;
}

json_t *json_file_parse(const char *text, size_t size, struct error *error) {
  if (starts_with(text, size, "version https://git-lfs")) {
    error_input(error, "is a Git LFS pointer, not the file itself; run `git lfs pull`");
    return NULL;
  }
  size_t mark = starts_with(text, size, "\xef\xbb\xbf") ? 3 : 0;
  json_error_t why;
  json_t *root = load(text + mark, size - mark, &why);
  if (json_is_object(root)) return root;
  if (root)
    error_input(error, "is not a JSON object");
  else
    error_input(error, "invalid JSON at line %d, column %d: %s", why.line, why.column, why.text);
  json_decref(root);
  return NULL;
}

static bool read_regular(const char *path, size_t max_bytes, struct bytes *contents,
                         struct error *error) {
  int descriptor = file_open_regular(path, NULL, error);
  if (descriptor < 0) return false;
  FILE *stream = fdopen(descriptor, "rb");
  ASSERT(stream);
  bool read = file_read_stream(stream, max_bytes, contents, error);
  fclose(stream);
  return read;
}

// With no byte-order mark, UTF-16 and UTF-32 differ from UTF-8 only by their NULs.
static bool check_text(const struct bytes *contents, struct error *error) {
  return (utf8_valid_bytes(contents->items, contents->count) == contents->count &&
          !memchr(contents->items, '\0', contents->count)) ||
         error_input(error, "is not UTF-8 text; save it in that encoding");
}

json_t *json_file_read(const char *folder, const char *name, size_t max_bytes,
                       struct error *error) {
  char *path = string_format("%s/%s", folder, name);
  struct bytes contents = {0};
  json_t *root = NULL;
  if (read_regular(path, max_bytes, &contents, error) && check_text(&contents, error))
    root = json_file_parse(contents.items, contents.count, error);
  if (!root) error_prefix(error, "%s", path);
  array_free(&contents);
  free(path);
  return root;
}
