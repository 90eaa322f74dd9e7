// JSON files as people save them.
#pragma once

#include <jansson.h>

#include "worker/base/error.h"

// Parses a JSON object. A byte-order mark and \u0000 are accepted. Every number is read as a real,
// since real files hold integers beyond 64 bits. Python's NaN and Infinity are read as strings, so
// they matter only where a number is needed. Returns NULL on error.
json_t *json_file_parse(const char *text, size_t size, struct error *error);

// Reads and parses `folder`/`name`; an error names that path. Release it with json_decref.
json_t *json_file_read(const char *folder, const char *name, size_t max_bytes, struct error *error);
