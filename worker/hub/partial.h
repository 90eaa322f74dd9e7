// The partial files of one blob: BLOB.RANDOM.incomplete, and other programs' BLOB.incomplete.
// Each download writes only to its own, since a lock may do nothing on a network file system.
#pragma once

#include <stdint.h>
#include <time.h>

// A path that no other download of `blob_path` has, to be freed.
char *hub_partial_fresh_path(const char *blob_path);

// The path of the longest, to be freed, or NULL if none has a byte. Also gives its size, or 0.
char *hub_partial_longest(const char *blob_path, uint64_t *size_bytes);

// Removes those that have not been written to after `when`, by the file system's clock.
void hub_partial_remove_idle(const char *blob_path, struct timespec when);
