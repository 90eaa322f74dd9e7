#include "worker/control/token.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/base/memory.h"
#include "worker/base/random.h"

void token_make(char token[TOKEN_BYTES]) {
  snprintf(token, TOKEN_BYTES, "%016" PRIx64 "%016" PRIx64, random_fresh(), random_fresh());
}

// Of ranks that get here at once, the first to rename its draft wins, and no reader sees a part.
static void offer_token(const char *path) {
  char token[TOKEN_BYTES], *draft = string_format("%s.XXXXXX", path);
  token_make(token);
  int file = mkostemp(draft, O_CLOEXEC);
  if (file >= 0) {
    if (write(file, token, TOKEN_BYTES - 1) == TOKEN_BYTES - 1)
      renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE);
    close(file);
    unlink(draft);
  }
  free(draft);
}

static bool read_token(const char *path, char token[TOKEN_BYTES]) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return false;
  struct stat status;
  bool is_private = fstat(file, &status) == 0 && status.st_uid == geteuid() &&
                    !(status.st_mode & (S_IRWXG | S_IRWXO));
  bool is_read = is_private && read(file, token, TOKEN_BYTES) == TOKEN_BYTES - 1;
  token[TOKEN_BYTES - 1] = '\0';
  close(file);
  return is_read;
}

bool token_of_user(char token[TOKEN_BYTES], struct error *error) {
  // Not under TMPDIR, which a launcher may set for each process.
  char *path = string_format("/tmp/lockstep-%u.token", geteuid());
  bool found = read_token(path, token);
  if (!found) {
    offer_token(path);
    found = read_token(path, token);
  }
  if (!found)
    error_input(error, "cannot keep a private token in %s; set LOCKSTEP_CLUSTER_TOKEN", path);
  free(path);
  return found;
}
