// Passes a stream of text on up to the first stop string, holding back whatever may begin one.
#pragma once

#include "worker/base/array.h"

struct stop_filter;

struct stop_filter *stop_filter_create(void);
void stop_filter_free(struct stop_filter *filter);

// Copies in one more stop string, of valid UTF-8 and not empty. Call it before the first push.
void stop_filter_add(struct stop_filter *filter, const char *stop, size_t size);

// Takes whole characters and appends to `released` those that cannot be part of a match. Returns
// true once a stop string has matched: all before it has then been released, and nothing else is.
bool stop_filter_push(struct stop_filter *filter, const char *text, size_t size,
                      struct bytes *released);

// The stop string that has matched, which lives as long as the filter.
const char *stop_filter_match(const struct stop_filter *filter, size_t *size);

// Whether a push of `text` would match. Its first `seen_bytes` were the text of the call before,
// which did not, and are not read again.
bool stop_filter_foresee(struct stop_filter *filter, const char *text, size_t size,
                         size_t seen_bytes);

// The text has ended without a match: releases what was held back.
void stop_filter_flush(struct stop_filter *filter, struct bytes *released);
