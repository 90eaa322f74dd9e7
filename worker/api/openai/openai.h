// OpenAI's routes and vLLM's beside them, and the parts of them that other dialects translate to.
#pragma once

#include "worker/api/openai/route.h"

extern const struct route OPENAI_CHAT, OPENAI_COMPLETIONS, OPENAI_MODELS, OPENAI_MODEL;
extern const struct route OPENAI_TOKENIZE, OPENAI_DETOKENIZE;

// Reads a request for /v1/chat/completions, and renders its one prompt.
enum outcome openai_read_chat(const struct service *service, json_t *body, struct query *query,
                              struct error *error);

// The ids of such a request's prompt, which need not fit the context.
enum outcome openai_tokenize_chat(const struct service *service, json_t *body,
                                  struct token_ids *ids, struct error *error);

void openai_write_error(const struct failure *failure, struct bytes *out);
