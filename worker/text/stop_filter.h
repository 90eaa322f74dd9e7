// Passes a stream of text on up to the first stop string, holding back whatever may begin one.
#pragma once

#include "worker/base/array.h"

// A list of strings. A zeroed one is empty.
struct stop_strings {
  struct bytes text;            // All of them, end to end.
  struct ARRAY_OF(size_t) ends; // Of each, in `text`.
};

void stop_strings_add(struct stop_strings *stops, const char *stop, size_t size);
const char *stop_strings_at(const struct stop_strings *stops, size_t index, size_t *size);
void stop_strings_free(struct stop_strings *stops);

// What finds the strings. It never changes, so any number of filters may share it.
struct stop_automaton;

// Copies the strings, each of which is valid UTF-8 and not empty.
struct stop_automaton *stop_automaton_create(const struct stop_strings *stops);
void stop_automaton_free(struct stop_automaton *automaton);
bool stop_automaton_is_empty(const struct stop_automaton *automaton);
// Whether `text`, which is valid UTF-8, is part of one of the strings.
bool stop_automaton_spells(const struct stop_automaton *automaton, const char *text, size_t size);
// What one for these strings takes, beyond a small constant.
size_t stop_automaton_bytes(const struct stop_strings *stops);

// One text's place in an automaton. It starts with the other fields at zero.
struct stop_filter {
  const struct stop_automaton *automaton;
  uint32_t held;     // The longest prefix that the text ends with. This is all that is held back.
  uint32_t foreseen; // What `held` would be after the text of the last stop_filter_foresee.
  uint32_t match;    // The prefix at which a stop string has matched, if one has.
};

// Takes whole characters and appends to `released` those that cannot be part of a match. Returns
// true once a stop string has matched: all before it has then been released, and nothing else is.
bool stop_filter_push(struct stop_filter *filter, const char *text, size_t size,
                      struct bytes *released);

// The stop string that has matched, which lives as long as the automaton.
const char *stop_filter_match(const struct stop_filter *filter, size_t *size);

// Whether a push of `text` would match. Its first `seen_bytes` were the text of the call before,
// which did not, and are not read again.
bool stop_filter_foresee(struct stop_filter *filter, const char *text, size_t size,
                         size_t seen_bytes);

// The text has ended without a match: releases what was held back.
void stop_filter_flush(struct stop_filter *filter, struct bytes *released);
