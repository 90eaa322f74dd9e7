// One schema as it was sent: its limits, its references, and errors that say where they are.
#pragma once

#include "worker/grammar/rules.h"

struct document {
  const json_t *root;
  struct rules *rules;
  struct error *error; // The first.
  bool has_failed;
};

// Checks the size and the depth, in time that the limits bound.
bool document_open(struct document *document, const json_t *root, struct rules *rules,
                   struct error *error);

// Refuses `keyword` of `schema`, a part of the document, and names its path. Returns false.
bool document_refuse(struct document *document, const json_t *schema, const char *keyword,
                     const char *format, ...) PRINTF_LIKE(4);

// Whether to go on: nothing is refused, and there was room for `steps` more.
bool document_spend(struct document *document, size_t steps);

// What the $ref of `schema` points to, or NULL on error.
const json_t *document_follow(struct document *document, const json_t *schema);

// The allow-list. Passes a schema whose own keywords are all well formed, and enforced or harmless.
bool document_check_keywords(struct document *document, const json_t *schema);

// Whether a keyword of `schema` says something of the value itself, rather than through a $ref,
// allOf, anyOf or oneOf.
bool schema_has_assertions(const json_t *schema);
