#include "worker/api/http/routes.h"

#include "worker/api/anthropic/anthropic.h"
#include "worker/api/openai/openai.h"
#include "worker/api/responses/responses.h"
#include "worker/base/numbers.h"

static const struct route *const ROUTES[] = {
    &OPENAI_CHAT,       &OPENAI_COMPLETIONS, &OPENAI_MODELS,      &OPENAI_TOKENIZE,
    &OPENAI_DETOKENIZE, &OPENAI_RESPONSES,   &ANTHROPIC_MESSAGES, &ANTHROPIC_COUNT_TOKENS,
};

const struct route *routes_at(size_t index) {
  return index < COUNT_OF(ROUTES) ? ROUTES[index] : NULL;
}

const struct route *routes_find(const char *path) {
  for (size_t i = 0; i < COUNT_OF(ROUTES); i++)
    if (strcmp(path, ROUTES[i]->path) == 0) return ROUTES[i];
  return NULL;
}
