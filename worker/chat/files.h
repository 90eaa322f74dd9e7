// Where a checkpoint keeps its chat templates, and the special tokens that they spell.
#pragma once

#include <jansson.h>

#include "worker/base/error.h"

// A checkpoint may have a template of its own for requests with tools. It may have others too, but
// no request can name those.
enum template_use { TEMPLATE_DEFAULT, TEMPLATE_TOOL_USE, TEMPLATE_USE_COUNT };

struct template_files {
  json_t *sources[TEMPLATE_USE_COUNT]; // Each a string, or NULL.
  json_t *special_tokens;              // An object: "bos_token" and so on.
};

// `file`, unless NULL, replaces the templates of `folder`. Free `files` even after an error.
bool template_files_read(const char *folder, const char *file, struct template_files *files,
                         struct error *error);
void template_files_free(struct template_files *files);
