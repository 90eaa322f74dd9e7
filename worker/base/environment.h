// Environment variables, of which an empty one counts as unset.
#pragma once

#include <stdlib.h>

static inline const char *environment_text(const char *name, const char *fallback) {
  const char *text = getenv(name);
  return text && *text ? text : fallback;
}
