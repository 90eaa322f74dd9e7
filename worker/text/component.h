// What the components of tokenizer.json have in common: a type, fields, and nesting in a Sequence.
#pragma once

#include <jansson.h>

#include "worker/text/span.h"
#include "worker/text/tokenizer_limits.h"

// A short string that a step looks for, inserts or strips.
struct affix {
  char text[TOKENIZER_MAX_AFFIX_BYTES];
  size_t size;
};

static inline struct span affix_span(const struct affix *affix) {
  return (struct span){affix->text, affix->size};
}

typedef bool component_step_reader(void *component, const json_t *step, struct error *error);

// Calls `read` on each step of root[name] in order; that may be null, one step, or a Sequence whose
// steps are under `list_name`. An error names the component and the step's type.
bool component_read(const json_t *root, const char *name, const char *list_name,
                    component_step_reader *read, void *component, struct error *error);

// The error for a step of a type that the reader does not know.
bool component_refuse(struct error *error);

// The text of a JSON string; empty for any other value.
struct span component_text(const json_t *value);

// Whether object[field] is the string `value`.
bool component_has(const json_t *object, const char *field, const char *value);

bool component_flag(const json_t *object, const char *field, bool if_absent);

// Reads a whole number that can be a token's id.
bool component_id(const json_t *value, int32_t *id, struct error *error);

// Read object[field], which must be a short string, or a single character.
bool component_affix(const json_t *object, const char *field, struct affix *affix,
                     struct error *error);
bool component_character(const json_t *object, const char *field, struct affix *affix,
                         struct error *error);

// Reads a Replace step, of a normalizer or a decoder.
bool component_replacement(const json_t *step, struct affix *from, struct affix *to,
                           struct error *error);

// When a Metaspace step marks the start of a piece of text as that of a word.
enum prepend_scheme { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER };
bool component_prepend_scheme(const json_t *step, enum prepend_scheme *scheme, struct error *error);

// Refuses a text that a component's steps have blown up.
bool component_check_growth(size_t original_bytes, size_t bytes, struct error *error);
