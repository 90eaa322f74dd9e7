// A prompt that stops within its last message, for the model to go on with. As in transformers, a
// mark is added to that message, and the prompt is cut where the mark comes out.
#pragma once

#include <jansson.h>

#include "worker/base/array.h"

// `messages` come from messages_normalize.
bool continuation_mark(json_t *messages, struct error *error);
// Cuts the prompt that starts at byte `start` of `text`.
bool continuation_cut(struct bytes *text, size_t start, struct error *error);
