// The routes of every dialect.
#pragma once

#include "worker/api/openai/route.h"

// NULL if there is none.
const struct route *routes_find(const char *path);
