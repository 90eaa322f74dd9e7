#include "worker/cli/api_key.h"

#include <ctype.h>
#include <errno.h>

#include "worker/base/file.h"

static const struct option OPTIONS[] = {
    {"--api-key-file", "PATH", OPTION_TEXT, offsetof(struct api_key, path), 0, 0,
     "holds the key that clients must send (default: LOCKSTEP_API_KEY, else no key)"},
};

struct option_set api_key_options(struct api_key *key) {
  *key = (struct api_key){0};
  return OPTION_SET(OPTIONS, key);
}

// Editors put a byte-order mark before a key, and a line end after it.
static bool take(struct api_key *key, const char *text, size_t size, struct error *error) {
  if (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) text += 3, size -= 3;
  while (size && isspace((unsigned char)*text)) text++, size--;
  while (size && isspace((unsigned char)text[size - 1])) size--;
  bool valid = size > 0 && size <= API_KEY_MAX_BYTES;
  for (size_t i = 0; i < size; i++) valid &= text[i] >= ' ' && text[i] <= '~';
  if (!valid)
    return error_input(error, "a key is 1 to %d characters of printable ASCII", API_KEY_MAX_BYTES);
  memcpy(key->text, text, size);
  return true;
}

bool api_key_read(struct api_key *key, struct error *error) {
  if (!key->path) {
    const char *text = getenv("LOCKSTEP_API_KEY");
    return !text || !*text || take(key, text, strlen(text), error) ||
           error_prefix(error, "LOCKSTEP_API_KEY");
  }
  FILE *file = fopen(key->path, "rbe");
  if (!file) return error_input(error, "--api-key-file %s: %s", key->path, strerror(errno));
  struct bytes contents = {0};
  bool read = file_read_stream(file, (size_t)2 * API_KEY_MAX_BYTES, &contents, error) &&
              take(key, contents.items, contents.count, error);
  fclose(file);
  array_free(&contents);
  return read || error_prefix(error, "--api-key-file %s", key->path);
}
