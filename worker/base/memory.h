// Host allocation that never returns NULL: running out of memory is fatal. Release with free().
#pragma once

#include <stddef.h>
#include <stdlib.h>

#include "worker/base/error.h"

// `count` zeroed items.
#define NEW(type, count) ((type *)memory_zeroed(count, sizeof(type)))

void *memory_zeroed(size_t count, size_t item_bytes) __attribute__((returns_nonnull));
void *memory_resize(void *memory, size_t count, size_t item_bytes) __attribute__((returns_nonnull));

// A new string, formatted as by printf.
char *string_format(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));
