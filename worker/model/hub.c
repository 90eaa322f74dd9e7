#include "worker/model/hub.h"

#include <sys/stat.h>

#include "worker/base/memory.h"

char *hub_resolve(const char *model, unsigned files, struct error *error) {
  (void)files;
  struct stat status;
  if (stat(model, &status) == 0 && S_ISDIR(status.st_mode)) return string_format("%s", model);
  error_input(error, "%s: no such folder", model);
  return NULL;
}
