// Regular expressions as the `tokenizers` library reads them (Oniguruma's Ruby syntax), on PCRE2.
#pragma once

#include "worker/text/span.h"

struct pattern;

// Syntax that would mean something else to PCRE2 is refused. Returns NULL on error.
struct pattern *pattern_compile(struct span source, bool literal, struct error *error);
void pattern_free(struct pattern *pattern);

// One thread's means of searching texts of up to `max_text_bytes`.
struct pattern_search;
struct pattern_search *pattern_search_create(const struct pattern *pattern, size_t max_text_bytes);
void pattern_search_free(struct pattern_search *search);

struct pattern_match {
  uint32_t start, end;
};
struct pattern_matches ARRAY_OF(struct pattern_match);

// Overwrites `matches` with all those in `text`, from left to right.
bool pattern_find_all(struct pattern_search *search, struct span text,
                      struct pattern_matches *matches, struct error *error);
