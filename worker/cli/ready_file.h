// The file that tells a job's other steps where its group takes requests.
#pragma once

#include "worker/base/error.h"

// Finds out before loading whether the file can be written, and removes one that is stale.
bool ready_file_clear(const char *path, struct error *error);

// Writes `address`, with `host` in place of a wildcard. The file appears whole or not at all.
bool ready_file_write(const char *path, const char *address, const char *host, struct error *error);
