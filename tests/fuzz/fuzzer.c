#include "tests/fuzz/fuzzer.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

struct input input_take_part(struct input *rest) {
  struct input part = {rest->start, strnlen(rest->start, rest->size)};
  size_t taken = part.size + (part.size < rest->size);
  *rest = (struct input){rest->start + taken, rest->size - taken};
  return part;
}

const char *scratch_folder(void) {
  static char *folder;
  if (folder) return folder;
  const char *parent = getenv("TMPDIR");
  folder = string_format("%s/fuzz-XXXXXX", parent ? parent : "/tmp");
  if (!mkdtemp(folder)) fatal("%s: %s", folder, strerror(errno));
  return folder;
}

void scratch_write(const char *name, struct input contents) {
  char *path = string_format("%s/%s", scratch_folder(), name);
  unlink(path);
  if (contents.size > 0) {
    FILE *stream = fopen(path, "wbe");
    if (!stream || fwrite(contents.start, contents.size, 1, stream) != 1 || fclose(stream) != 0)
      fatal("%s: %s", path, strerror(errno));
  }
  free(path);
}

void check_refusal(const struct error *error) {
  ASSERT(error->kind == ERROR_INPUT);
  size_t size = strlen(error->message);
  ASSERT(size > 0 && size < sizeof error->message);
}
