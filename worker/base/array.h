// Growable arrays of any type. A zeroed one is empty. The macros take a pointer to the array and
// evaluate it more than once.
#pragma once

#include <stdint.h>
#include <string.h>

#include "worker/base/memory.h"

#define ARRAY_OF(type)                                                                             \
  {                                                                                                \
    type *items;                                                                                   \
    size_t count, capacity;                                                                        \
  }

struct bytes ARRAY_OF(char); // Not NUL-terminated.
struct token_ids ARRAY_OF(int32_t);

// Makes room for `more` items after the last.
#define array_reserve(array, more)                                                                 \
  ((array)->items = array_grow((array)->items, &(array)->capacity, (array)->count + (more),        \
                               sizeof *(array)->items))

#define array_push(array, ...)                                                                     \
  (array_reserve(array, 1), (array)->items[(array)->count] = (__VA_ARGS__), (void)(array)->count++)

#define array_append(array, source, more)                                                          \
  (array_reserve(array, more),                                                                     \
   (void)((array)->count +=                                                                        \
          array_copy((array)->items + (array)->count, source, more, sizeof *(array)->items)))

// Of an array of pointers that has `pointer`. The last takes its place.
#define array_remove(array, pointer)                                                               \
  for (size_t at_ = 0; at_ < (array)->count; at_++)                                                \
    if ((array)->items[at_] == (pointer)) (array)->items[at_] = (array)->items[--(array)->count]

#define array_free(array)                                                                          \
  (free((array)->items), (array)->items = NULL, (void)((array)->count = (array)->capacity = 0))

static inline void *array_grow(void *items, size_t *capacity, size_t needed, size_t item_bytes) {
  if (items && needed <= *capacity) return items;
  *capacity = needed > 2 * *capacity + 8 ? needed : 2 * *capacity + 8;
  return memory_resize(items, *capacity, item_bytes);
}

// memcpy for which an empty source may be NULL. Returns `count`.
static inline size_t array_copy(void *to, const void *from, size_t count, size_t item_bytes) {
  if (count) memcpy(to, from, count * item_bytes);
  return count;
}
