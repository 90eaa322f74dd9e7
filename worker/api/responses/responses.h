// OpenAI's Responses API, as a translation to chat completions. Nothing is stored, so a client
// sends the whole conversation each time.
#pragma once

#include "worker/api/openai/route.h"

extern const struct route OPENAI_RESPONSES;
