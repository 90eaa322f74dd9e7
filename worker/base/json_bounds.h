// jansson reads no integer beyond 64 signed bits, yet schemas have such bounds: an unsigned type's,
// or a signed one's that JavaScript has rounded up.
#pragma once

#include <jansson.h>

// Respells those as reals, in place, where they are a minimum or a maximum, exclusive or not.
void json_bounds_respell(char *text, size_t size);

// json_loadb, on a copy that has been respelled.
json_t *json_bounds_load(const char *text, size_t size, size_t flags, json_error_t *why);
