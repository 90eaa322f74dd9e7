// The Jinja language, as transformers sets it up: sandboxed, with trim_blocks, lstrip_blocks, loop
// controls and its own tojson. A template gives jinja2's bytes, or an error that names its line and
// the cause. Templates and variables both come from strangers, so all work has limits.
//
//   syntax/   source to tree
//   render/   tree to text
//   values/   Python's values and operators
//   library/  filters, tests, methods and global functions
#pragma once

#include <jansson.h>
#include <time.h>

#include "worker/base/array.h"

enum {
  JINJA_MAX_SOURCE_BYTES = 1 << 20,
  JINJA_MAX_NESTING = 128, // Of brackets and blocks in the source.
  // The rest hold for each parse or render.
  JINJA_MAX_DEPTH = 1024, // Of expressions, blocks, macro calls and values together.
  JINJA_MAX_STEPS = 100 * 1000 * 1000,
  JINJA_MAX_MEMORY_BYTES = 256 << 20,
  JINJA_MAX_OUTPUT_BYTES = 32 << 20,
};

// A parsed template. It is constant, so threads may share it.
struct jinja;

// Returns NULL on error.
struct jinja *jinja_parse(const char *source, size_t size, struct error *error);
void jinja_free(struct jinja *jinja);

struct jinja_input {
  const json_t *variables; // An object.
  time_t now;              // For strftime_now.
  size_t max_steps;        // 0 for JINJA_MAX_STEPS.
};

// Appends to `text`, unless it fails.
bool jinja_render(const struct jinja *jinja, struct jinja_input input, struct bytes *text,
                  struct error *error);

// The size of valid UTF-8 without the white space that `trim` would take off its end.
size_t jinja_trim_end(const char *text, size_t size);
