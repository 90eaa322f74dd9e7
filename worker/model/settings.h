// Typed reads from a JSON object of settings, in which null means unset. Only the first fault is
// kept, and a faulty read gives its fallback, so a caller reads everything and checks once.
#pragma once

#include <jansson.h>

#include "worker/base/error.h"

struct settings {
  json_t *object;
  struct error *fault; // Starts out zeroed.
};

// Reads a file into `file`, which has its `fault`. One that is not there sets nothing.
bool settings_open(const char *folder, const char *name, struct settings *file);
// Frees it. Returns false after a fault, which then names the file.
bool settings_close(const char *folder, const char *name, struct settings file);

void settings_refuse(struct settings settings, const char *format, ...) PRINTF_LIKE(2);

// The value, or NULL where it is unset.
json_t *settings_get(struct settings settings, const char *key);

// Whether the key is left out altogether. To transformers, that is not always the same as null.
bool settings_omit(struct settings settings, const char *key);

// For a key whose default, taken for a null, would be a guess that changes every result.
void settings_refuse_null(struct settings settings, const char *key);

bool settings_flag(struct settings settings, const char *key, bool fallback);
const char *settings_text(struct settings settings, const char *key, const char *fallback);
int settings_integer(struct settings settings, const char *key, int fallback, int min, int max);
double settings_number(struct settings settings, const char *key, double fallback, double min,
                       double max);

// The object under `key`, with the same `fault`. Where that is unset, so is all within it.
struct settings settings_section(struct settings settings, const char *key);

// The string in `value`, or NULL if it is none, or holds a NUL that would hide its end.
const char *plain_string(const json_t *value);
