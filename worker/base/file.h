// Reading whole files, and JSON files as people save them.
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "worker/base/array.h"
#include "worker/base/error.h"

// Whether `folder` has an entry `name`, be it only a dangling link.
bool file_exists(const char *folder, const char *name);

// Both append to `contents`, and refuse more than `max_bytes`. An error does not name the file.
bool file_read(const char *path, size_t max_bytes, struct bytes *contents, struct error *error);
bool file_read_stream(FILE *stream, size_t max_bytes, struct bytes *contents, struct error *error);

// Parses a JSON object. A byte-order mark and \u0000 are accepted. Every number is read as a real,
// since real files hold integers beyond 64 bits. Python's NaN and Infinity are read as strings, so
// they matter only where a number is needed. Returns NULL on error.
json_t *file_parse_json(const char *text, size_t size, struct error *error);

// Reads and parses `folder`/`name`; an error names that path. Release it with json_decref.
json_t *file_read_json(const char *folder, const char *name, size_t max_bytes, struct error *error);
