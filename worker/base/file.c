#include "worker/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_BYTES = 1 << 16 };

bool file_exists(const char *folder, const char *name) {
  char *path = string_format("%s/%s", folder, name);
  struct stat status;
  bool exists = lstat(path, &status) == 0;
  free(path);
  return exists;
}

int file_open_regular(const char *path, uint64_t *size, struct error *error) {
  // Without O_NONBLOCK, opening a named pipe would wait for ever.
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status;
  if (descriptor < 0 || fstat(descriptor, &status) != 0) {
    error_input(error, "%s", errno == ENOENT ? "is missing; download it" : strerror(errno));
  } else if (!S_ISREG(status.st_mode)) {
    error_input(error, "is not a regular file");
  } else {
    if (size) *size = (uint64_t)status.st_size;
    return descriptor;
  }
  if (descriptor >= 0) close(descriptor);
  return -1;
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

bool file_read(const char *path, size_t max_bytes, struct bytes *contents, struct error *error) {
  FILE *stream = fopen(path, "rbe");
  if (!stream) return error_input(error, "%s", strerror(errno));
  bool read = file_read_stream(stream, max_bytes, contents, error);
  fclose(stream);
  return read;
}
