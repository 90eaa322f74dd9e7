// The fields that chat and text completions have in common.
#pragma once

#include "worker/api/openai/query.h"

// After the route has read `max_tokens`.
enum outcome shared_fields_read(const struct service *service, const json_t *body,
                                struct query *query, struct error *error);
