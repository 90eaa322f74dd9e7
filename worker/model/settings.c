#include "worker/model/settings.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "worker/base/file.h"
#include "worker/base/json_file.h"

enum { MAX_FILE_BYTES = 4 << 20 };

bool settings_open(const char *folder, const char *name, struct settings *file) {
  file->object = file_exists(folder, name)
                     ? json_file_read(folder, name, MAX_FILE_BYTES, file->fault)
                     : json_object();
  return file->object != NULL;
}

bool settings_close(const char *folder, const char *name, struct settings file) {
  json_decref(file.object);
  return file.fault->kind == ERROR_NONE || error_prefix(file.fault, "%s/%s", folder, name);
}

void settings_refuse(struct settings settings, const char *format, ...) {
  if (settings.fault->kind != ERROR_NONE) return;
  settings.fault->kind = ERROR_INPUT;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(settings.fault->message, sizeof settings.fault->message, format, arguments);
  va_end(arguments);
}

json_t *settings_get(struct settings settings, const char *key) {
  json_t *value = json_object_get(settings.object, key);
  return json_is_null(value) ? NULL : value;
}

bool settings_omit(struct settings settings, const char *key) {
  return !json_object_get(settings.object, key);
}

void settings_refuse_null(struct settings settings, const char *key) {
  if (json_is_null(json_object_get(settings.object, key)))
    settings_refuse(settings, "%s is null; give it the value that the model was trained with", key);
}

bool settings_flag(struct settings settings, const char *key, bool fallback) {
  const json_t *value = settings_get(settings, key);
  if (json_is_boolean(value)) return json_is_true(value);
  if (value) settings_refuse(settings, "%s must be true or false", key);
  return fallback;
}

const char *settings_text(struct settings settings, const char *key, const char *fallback) {
  const json_t *value = settings_get(settings, key);
  const char *text = plain_string(value);
  if (value && !text) settings_refuse(settings, "%s must be a string", key);
  return text ? text : fallback;
}

double settings_number(struct settings settings, const char *key, double fallback, double min,
                       double max) {
  const json_t *value = settings_get(settings, key);
  if (!value) return fallback;
  double number = json_number_value(value);
  if (!json_is_number(value))
    settings_refuse(settings, "%s must be a number", key);
  else if (number < min || number > max)
    settings_refuse(settings, "%s is %.10g, but must be from %.10g to %.10g", key, number, min,
                    max);
  else
    return number;
  return fallback;
}

int settings_integer(struct settings settings, const char *key, int fallback, int min, int max) {
  double number = settings_number(settings, key, fallback, min, max);
  if (number != floor(number))
    settings_refuse(settings, "%s is %.10g, but must be a whole number", key, number);
  return (int)number;
}

struct settings settings_section(struct settings settings, const char *key) {
  json_t *value = settings_get(settings, key);
  if (value && !json_is_object(value)) settings_refuse(settings, "%s must be an object", key);
  return (struct settings){value, settings.fault};
}

const char *plain_string(const json_t *value) {
  const char *text = json_string_value(value);
  return text && strlen(text) == json_string_length(value) ? text : NULL;
}
