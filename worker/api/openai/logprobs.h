// Log-probabilities, in the three forms that replies have for them. Each writes a member of an open
// object that has others before it.
#pragma once

#include "worker/api/openai/reply.h"

// These two write null unless the query asks for them.
void logprobs_write_for_chat(const struct reply *reply, const struct news *news, struct bytes *out);
void logprobs_write_for_text(const struct reply *reply, const struct news *news, struct bytes *out);

// vLLM's `prompt_logprobs`, or nothing unless the query asks for them.
void logprobs_write_for_prompt(const struct reply *reply, const struct news *news,
                               struct bytes *out);
