// How the text of <parameter=KEY>VALUE</parameter> is read, for a grammar that must agree with it.
// `property` is the tool's schema for the key, or NULL.
#pragma once

#include <jansson.h>
#include <stdbool.h>

// Whether a text that spells this type, which is neither a string nor JSON_INTEGER, is given it.
bool tag_takes_type(const json_t *property, json_type sought);

bool tag_is_string(const json_t *property, const char *text, size_t size);
