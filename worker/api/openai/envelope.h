// What the replies of chat and text completions have in common.
#pragma once

#include "worker/api/openai/route.h"

// Opens the reply's object, and in it the list of choices.
void envelope_open(const struct reply *reply, const char *object, struct bytes *out);
// Closes that list, and adds the usage.
void envelope_write_usage(const struct reply *reply, struct bytes *out);

// The same for the event of one choice's news. The second leaves the object open too.
void envelope_open_chunk(const struct reply *reply, const char *object, struct bytes *out);
void envelope_write_chunk_usage(const struct reply *reply, struct bytes *out);

// Adds why the choice has ended and its ids, and closes its object.
void envelope_close_choice(const struct news *news, struct bytes *out);

// A member, where the query asks for it and the news is the first.
void envelope_write_prompt_ids(const struct news *news, struct bytes *out);

void envelope_end_stream(const struct reply *reply, const char *object, struct bytes *out);
void envelope_stream_error(struct reply *reply, const struct failure *failure, struct bytes *out);
