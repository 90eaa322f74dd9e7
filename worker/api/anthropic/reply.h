// A reply as a Message, whole or in events, and Anthropic's errors.
#pragma once

#include "worker/api/openai/route.h"

extern const struct dialect ANTHROPIC_DIALECT;
