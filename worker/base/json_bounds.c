#include "worker/base/json_bounds.h"

#include <ctype.h>

#include "worker/base/array.h"

#define KEY_END "imum\"" // Inside a string, the quote would have a backslash.
#define HIGHEST "9223372036854775807"
#define LOWEST "9223372036854775808"

static char *skip_space(char *at, const char *end) {
  while (at < end && isspace((unsigned char)*at)) at++;
  return at;
}

// Its last two digits, which no double would keep, make room for the exponent.
static void respell(char *at, const char *end) {
  bool is_negative = at < end && *at == '-';
  const char *digits = at += is_negative, *limit = is_negative ? LOWEST : HIGHEST;
  while (at < end && isdigit((unsigned char)*at)) at++;
  size_t count = (size_t)(at - digits);
  if (at == end || strchr(".eE", *at) || count < strlen(limit)) return;
  if (count == strlen(limit) && memcmp(digits, limit, count) <= 0) return;
  at[-2] = 'e';
  at[-1] = '2';
}

void json_bounds_respell(char *text, size_t size) {
  const char *end = text + size;
  for (char *at = text; (at = memmem(at, (size_t)(end - at), KEY_END, strlen(KEY_END)));) {
    at = skip_space(at + strlen(KEY_END), end);
    if (at < end && *at == ':') respell(skip_space(at + 1, end), end);
  }
}

json_t *json_bounds_load(const char *text, size_t size, size_t flags, json_error_t *why) {
  struct bytes copy = {0};
  array_reserve(&copy, size + 1);
  array_append(&copy, text, size);
  json_bounds_respell(copy.items, size);
  json_t *value = json_loadb(copy.items, size, flags, why);
  array_free(&copy);
  return value;
}
