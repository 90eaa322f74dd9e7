// The file that tells a job's other steps where its group takes requests. A process has one at
// most.
#pragma once

#include "worker/base/error.h"

// Finds out before loading whether the file can be written, and removes one that is stale.
// It leaves one that a running server holds, and refuses anything but a regular file.
bool ready_file_clear(const char *path, struct error *error);

// Writes `address`, with `host` in place of a wildcard. The file appears whole or not at all, and
// goes if the process fails, crashes, or dies of a signal that can be caught. `path` must last.
bool ready_file_write(const char *path, const char *address, const char *host, struct error *error);

// Removes what was written, if anything, unless a successor's has taken its place.
void ready_file_remove(void);
