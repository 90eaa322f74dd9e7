// What commands print on standard output.
#pragma once

#include <jansson.h>
#include <stddef.h>

// Prints `value` as one line of JSON, and releases it.
void output_json(json_t *value);

// A JSON string of any bytes: what is not UTF-8 is cut off.
json_t *output_string(const void *text, size_t size);
