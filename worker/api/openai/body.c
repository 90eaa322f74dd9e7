#include "worker/api/openai/body.h"

#include <ctype.h>

#include "worker/base/json_bounds.h"
#include "worker/base/numbers.h"

// What jansson takes for each.
enum { ITEM_BYTES = 64, CONTAINER_BYTES = 192 };

enum { SAFE_DIGITS = 18 }; // Any such number fits in 63 bits.

struct survey {
  size_t deepest, items, containers;
  char *seed; // Its digits, if it has more than are safe.
  size_t seed_digits;
};

// Returns the place of the closing quote, or the end.
static char *skip_string(char *at, const char *end) {
  for (at++; at < end && *at != '"'; at++) at += *at == '\\' && at + 1 < end;
  return at;
}

static void note_seed(struct survey *survey, char *at, const char *end) {
  while (at < end && isspace((unsigned char)*at)) at++;
  size_t digits = 0;
  while (at + digits < end && isdigit((unsigned char)at[digits])) digits++;
  bool is_integer = at + digits < end && !strchr(".eE", at[digits]);
  survey->seed = is_integer && digits > SAFE_DIGITS ? at : NULL;
  survey->seed_digits = digits;
}

static struct survey survey_of(struct bytes *text) {
  static const char SEED[] = "\"seed\"";
  struct survey survey = {0};
  const char *end = text->items + text->count;
  size_t depth = 0;
  bool follows_seed = false;
  for (char *at = text->items; at < end; at++) {
    if (*at == '"') {
      follows_seed =
          depth == 1 && (size_t)(end - at) >= strlen(SEED) && memcmp(at, SEED, strlen(SEED)) == 0;
      at = skip_string(at, end);
      if (at == end) break;
    } else if (*at == '{' || *at == '[') {
      survey.containers++;
      depth++;
      survey.deepest = MAX(survey.deepest, depth);
    } else if (*at == '}' || *at == ']') {
      depth -= depth > 0;
    } else if (*at == ',' || *at == ':') {
      survey.items++;
      if (follows_seed && *at == ':') note_seed(&survey, at + 1, end);
      follows_seed = false;
    }
  }
  return survey;
}

static bool check_limit(size_t count, size_t max, const char *unit, struct error *error) {
  return count <= max || error_input(error, "the body has %zu %s, which is over the limit of %zu",
                                     count, unit, max);
}

static json_t *load_object(const struct bytes *text, struct error *error) {
  json_error_t why;
  json_t *body = json_loadb(text->items, text->count, JSON_ALLOW_NUL, &why);
  if (json_is_object(body)) return body;
  if (body)
    error_input(error, "the body is not a JSON object");
  else
    error_input(error, "the body is not valid JSON at line %d, column %d: %s", why.line, why.column,
                why.text);
  json_decref(body);
  return NULL;
}

json_t *body_parse(struct bytes *text, size_t *parsed_bytes, struct error *error) {
  if (!text->count) {
    error_input(error, "the body is empty; send a JSON object");
    return NULL;
  }
  if (!check_limit(text->count, MAX_BODY_BYTES, "bytes", error)) return NULL;
  struct survey survey = survey_of(text);
  if (!check_limit(survey.deepest, MAX_BODY_DEPTH, "levels of nesting", error) ||
      !check_limit(survey.items, MAX_BODY_ITEMS, "values and keys", error) ||
      !check_limit(survey.containers, MAX_BODY_CONTAINERS, "lists and objects", error))
    return NULL;
  *parsed_bytes = text->count + survey.items * ITEM_BYTES + survey.containers * CONTAINER_BYTES;
  json_t *seed = survey.seed ? json_stringn(survey.seed, survey.seed_digits) : NULL;
  if (seed) memset(survey.seed + 1, ' ', survey.seed_digits - 1);
  json_bounds_respell(text->items, text->count);
  json_t *body = load_object(text, error);
  if (body && seed) json_object_set(body, "seed", seed);
  json_decref(seed);
  return body;
}
