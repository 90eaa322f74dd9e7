// The "post_processor" of tokenizer.json: the special tokens that go around a text.
#pragma once

#include "worker/text/component.h"

struct post_processor {
  struct token_ids before, after;
  bool has_template;
};

// Fills in a zeroed post-processor, which must be freed even after an error.
bool post_processor_read(struct post_processor *processor, const json_t *root, struct error *error);
void post_processor_free(struct post_processor *processor);

// Appends `text` with the special tokens around it, but no second BOS if it starts with one.
void post_processor_apply(const struct post_processor *processor, const struct token_ids *text,
                          struct token_ids *ids);
