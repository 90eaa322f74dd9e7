// The members of a request's JSON. Null is absent, an absent one leaves its value as it is, and an
// error names the member.
#pragma once

#include <jansson.h>

#include "worker/base/array.h"

// NULL if it is absent, or if `object` is.
json_t *field_get(const json_t *object, const char *name);

// Whether `value` is this string.
bool field_is_text(const json_t *value, const char *text);

bool field_flag(const json_t *object, const char *name, bool *value, struct error *error);
bool field_number(const json_t *object, const char *name, float *value, struct error *error);
// 2.0 is an integer too.
bool field_integer(const json_t *object, const char *name, int min, int max, int *value,
                   struct error *error);
// Appends.
bool field_text(const json_t *object, const char *name, struct bytes *text, struct error *error);
bool field_object(const json_t *object, const char *name, json_t **value, struct error *error);

// Appends the ids of `list`, the member `name`, which may be NULL.
bool field_read_ids(const json_t *list, const char *name, struct token_ids *ids,
                    struct error *error);

// A member that would change the answer, and that we do not honour.
struct unhonoured {
  const char *name;
  const char *neutral; // The JSON that changes nothing, or NULL. Empty lists and objects never do.
};

bool fields_check_honoured(const json_t *object, const struct unhonoured *fields, size_t count,
                           struct error *error);
