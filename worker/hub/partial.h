// The partial files of one blob: BLOB.RANDOM.incomplete, and other programs' BLOB.incomplete.
// A lock may do nothing on a network file system, so a download owns its file by the name alone:
// once that is gone, another has taken the file over, and it must write to it no more.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A path that no other download of `blob_path` has, to be freed.
char *hub_partial_fresh_path(const char *blob_path);

// The size of the longest, or 0.
uint64_t hub_partial_most_bytes(const char *blob_path);

// Watches them for a moment. Of those that stay as they are, renames the longest to `own_path` and
// removes the rest. Returns whether it took another program's, which would not notice.
bool hub_partial_take_idle(const char *blob_path, const char *own_path);

// Once the blob is whole. It leaves other programs'.
void hub_partial_remove_all(const char *blob_path);
