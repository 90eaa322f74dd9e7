// Opening files, and reading them whole.
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "worker/base/array.h"
#include "worker/base/error.h"

// Whether `folder` has an entry `name`, be it only a dangling link.
bool file_exists(const char *folder, const char *name);

// Opens a file of a checkpoint, refusing a pipe or a device, which could keep a reader waiting.
// Returns the descriptor, or -1. `size` may be NULL. An error does not name the file.
int file_open_regular(const char *path, uint64_t *size, struct error *error);

// Both append to `contents`, and refuse more than `max_bytes`. An error does not name the file.
bool file_read(const char *path, size_t max_bytes, struct bytes *contents, struct error *error);
bool file_read_stream(FILE *stream, size_t max_bytes, struct bytes *contents, struct error *error);
