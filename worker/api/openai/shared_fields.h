// The fields that chat and text completions have in common.
#pragma once

#include "worker/api/openai/query.h"

enum outcome shared_fields_read(const json_t *body, struct query *query, struct error *error);
