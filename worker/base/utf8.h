// UTF-8 validation and repair.
#pragma once

#include <stddef.h>

// The size of the longest prefix that is valid UTF-8: `size` if all of it is. NUL is valid.
size_t utf8_valid_bytes(const char *text, size_t size);

// Returns `text`, with '?' for each byte that is not valid UTF-8, for formats that allow no other.
char *utf8_repair(char *text);
