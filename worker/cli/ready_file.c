// A server keeps its file open and locked, which is what tells it from a stale one.
#include "worker/cli/ready_file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/base/memory.h"

enum { FILE_MODE = 0666 };

static _Atomic(const char *) own_path;
static int own_file;

// Returns the descriptor, or -1. The caller frees `draft`.
static int open_draft(const char *path, char **draft) {
  *draft = string_format("%s.%d", path, getpid());
  return open(*draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, FILE_MODE);
}

static bool is_held(const char *path) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  bool is_locked = flock(file, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(file);
  return is_locked;
}

bool ready_file_clear(const char *path, struct error *error) {
  struct stat status;
  if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
    return error_input(
        error, "--ready-file %s: not a regular file; for a pipe, read standard output", path);
  char *draft;
  int file = open_draft(path, &draft);
  bool cleared = file >= 0 && close(file) == 0 && unlink(draft) == 0 &&
                 (is_held(path) || unlink(path) == 0 || errno == ENOENT);
  free(draft);
  return cleared || error_input(error, "--ready-file %s: %s", path, strerror(errno));
}

static void remove_and_die(int number) {
  ready_file_remove();
  signal(number, SIG_DFL);
  raise(number);
}

// The kernel spares a container's first process the signals that it has no handler for.
static bool would_end_process(int number) {
  struct sigaction action;
  bool is_harmless = number == SIGCHLD || number == SIGCONT || number == SIGURG ||
                     number == SIGWINCH || number == SIGTSTP || number == SIGTTIN ||
                     number == SIGTTOU;
  return !is_harmless && getpid() != 1 && sigaction(number, NULL, &action) == 0 &&
         action.sa_handler == SIG_DFL;
}

static void remove_at_death(void) {
  error_clean_up_at_death(ready_file_remove);
  for (int number = 1; number < NSIG; number++)
    if (would_end_process(number)) signal(number, remove_and_die);
}

bool ready_file_write(const char *path, const char *address, const char *host,
                      struct error *error) {
  bool wildcard = strncmp(address, "0.0.0.0:", 8) == 0 || strncmp(address, "[::]:", 5) == 0;
  const char *port = strrchr(address, ':');
  char *draft;
  own_file = open_draft(path, &draft);
  own_path = path;
  remove_at_death();
  // A network file system sends the text only on a sync, and may have no locks.
  bool written = own_file >= 0 &&
                 dprintf(own_file, "%s%s\n", wildcard ? host : "", wildcard ? port : address) > 0 &&
                 fsync(own_file) == 0;
  if (written) flock(own_file, LOCK_EX | LOCK_NB);
  written = written && rename(draft, path) == 0;
  if (!written) {
    error_input(error, "--ready-file %s: %s", path, strerror(errno));
    unlink(draft);
  }
  free(draft);
  return written;
}

void ready_file_remove(void) {
  const char *path = own_path;
  struct stat own, named;
  if (path && fstat(own_file, &own) == 0 && stat(path, &named) == 0 && own.st_dev == named.st_dev &&
      own.st_ino == named.st_ino)
    unlink(path);
}
