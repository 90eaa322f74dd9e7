// A line of OpenAI's batch input, and the answer that its output has for it.
#pragma once

#include "worker/api/openai/body.h"
#include "worker/api/openai/route.h"
#include "worker/cli/batch/lines.h"

enum { MAX_ENVELOPE_BYTES = 64 << 10, MAX_ENTRY_BYTES = MAX_BODY_BYTES + MAX_ENVELOPE_BYTES };

struct entry {
  size_t line_number;
  json_t *custom_id; // NULL if the line has none that can be read.
  const struct route *route;
  struct bytes body;
};

// Reads the latest line. The entry is to be answered and freed even if this fails.
bool entry_read(struct entry *entry, const struct lines *line, struct error *error);
void entry_free(struct entry *entry);

// Both append the members of an answer: of a route's reply, or of a line that has not been read.
void entry_write_reply(const struct entry *entry, enum status status, const struct bytes *reply,
                       struct bytes *out);
void entry_write_refusal(const struct entry *entry, const char *why, struct bytes *out);
