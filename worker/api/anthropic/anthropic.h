// Anthropic's Messages API, as a translation to chat completions.
#pragma once

#include "worker/api/openai/route.h"

extern const struct route ANTHROPIC_MESSAGES, ANTHROPIC_COUNT_TOKENS;
