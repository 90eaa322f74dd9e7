#include "collective/nccl_log.h"

#include <ctype.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "collective/nccl_library.h"
#include "worker/base/log.h"
#include "worker/base/thread.h"

#define OWN_FILES "/proc/self/fd/"

enum { LINE_BYTES = 1024, TRANSPORTS_BYTES = 256 };

// NCCL has one log for a process.
static struct {
  int pipe[2];
  bool is_diverted;
  pthread_mutex_t lock; // Guards the rest, and reading from the pipe.
  char line[LINE_BYTES], transports[TRANSPORTS_BYTES];
  size_t line_size;
} diverted = {.lock = PTHREAD_MUTEX_INITIALIZER};

void nccl_log_divert(void) {
  const char *level = getenv("NCCL_DEBUG"), *file = getenv("NCCL_DEBUG_FILE");
  // A spawned rank inherits these from the one that has started it.
  bool is_ours = file && strncmp(file, OWN_FILES, strlen(OWN_FILES)) == 0;
  bool is_verbose = level && (strcasecmp(level, "INFO") == 0 || strcasecmp(level, "TRACE") == 0);
  if (((file || is_verbose) && !is_ours) || pipe2(diverted.pipe, O_CLOEXEC) != 0) return;
  fcntl(diverted.pipe[0], F_SETFL, O_NONBLOCK);
  char path[32];
  snprintf(path, sizeof path, OWN_FILES "%d", diverted.pipe[1]);
  setenv("NCCL_DEBUG_FILE", path, true);
  setenv("NCCL_DEBUG", "INFO", true);
  setenv("NCCL_DEBUG_SUBSYS", "INIT", true);
  diverted.is_diverted = true;
}

// "NET/IB/3/GDRDMA" counts as "NET/IB/GDRDMA": the number is only the adapter's.
static void note_transport(char *path) {
  char name[LINE_BYTES] = "", *rest;
  path[strcspn(path, " ")] = '\0';
  for (char *part = strtok_r(path, "/", &rest); part; part = strtok_r(NULL, "/", &rest))
    if (!isdigit((unsigned char)*part))
      snprintf(name + strlen(name), sizeof name - strlen(name), "%s%s", *name ? "/" : "", part);
  char *all = diverted.transports;
  size_t used = strlen(all);
  if (!strstr(all, name))
    snprintf(all + used, TRANSPORTS_BYTES - used, "%s%s", used ? ", " : "", name);
}

static void read_line(char *line) {
  char *warning = strstr(line, "NCCL WARN "), *via = strstr(line, " via ");
  if (warning)
    log_warning("NCCL: %s", warning + strlen("NCCL WARN "));
  else if (via && strstr(line, "NCCL INFO Channel "))
    note_transport(via + strlen(" via "));
}

// With the lock held.
static void read_waiting_lines(void) {
  char chunk[LINE_BYTES];
  for (ssize_t size; (size = read(diverted.pipe[0], chunk, sizeof chunk)) > 0;)
    for (const char *byte = chunk; byte < chunk + size; byte++) {
      if (*byte == '\n') {
        diverted.line[diverted.line_size] = '\0';
        diverted.line_size = 0;
        read_line(diverted.line);
      } else if (diverted.line_size < LINE_BYTES - 1) {
        diverted.line[diverted.line_size++] = *byte;
      }
    }
}

static void *follow(void *unused) {
  for (;;) {
    poll(&(struct pollfd){.fd = diverted.pipe[0], .events = POLLIN}, 1, -1);
    pthread_mutex_lock(&diverted.lock);
    read_waiting_lines();
    pthread_mutex_unlock(&diverted.lock);
  }
  return unused;
}

void nccl_log_follow(void) {
  if (diverted.is_diverted) pthread_detach(thread_start(follow, NULL));
}

void nccl_describe_transports(char *text, size_t size) {
  pthread_mutex_lock(&diverted.lock);
  if (diverted.is_diverted) read_waiting_lines();
  snprintf(text, size, "%s",
           !diverted.is_diverted    ? "see NCCL's own log"
           : diverted.transports[0] ? diverted.transports
                                    : "NCCL has named none");
  pthread_mutex_unlock(&diverted.lock);
}
