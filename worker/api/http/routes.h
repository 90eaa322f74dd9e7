// The routes of every dialect.
#pragma once

#include "worker/api/openai/route.h"

// Lists them, and gives NULL past the last.
const struct route *routes_at(size_t index);

// NULL if there is none.
const struct route *routes_find(const char *path);
