#include "worker/cli/ready_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "worker/base/memory.h"

bool ready_file_write(const char *path, const char *address, const char *host,
                      struct error *error) {
  bool wildcard = strncmp(address, "0.0.0.0:", 8) == 0 || strncmp(address, "[::]:", 5) == 0;
  char *draft = string_format("%s.%d", path, getpid());
  FILE *file = fopen(draft, "we");
  if (file)
    fprintf(file, "%s%s\n", wildcard ? host : "", wildcard ? strrchr(address, ':') : address);
  bool written = file && fclose(file) == 0 && rename(draft, path) == 0;
  if (!written) {
    error_input(error, "--ready-file %s: %s", path, strerror(errno));
    unlink(draft);
  }
  free(draft);
  return written;
}

bool ready_file_clear(const char *path, struct error *error) {
  char *draft = string_format("%s.%d", path, getpid());
  FILE *file = fopen(draft, "we");
  bool cleared =
      file && fclose(file) == 0 && unlink(draft) == 0 && (unlink(path) == 0 || errno == ENOENT);
  free(draft);
  return cleared || error_input(error, "--ready-file %s: %s", path, strerror(errno));
}
