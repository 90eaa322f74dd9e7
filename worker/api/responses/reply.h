// A reply as a Response, whole or in events.
#pragma once

#include "worker/api/openai/route.h"

// The query's `kept` is a string: the JSON of the request's members that a Response repeats, each
// after a comma.
extern const struct dialect RESPONSES_DIALECT;
