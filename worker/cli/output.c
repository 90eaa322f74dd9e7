#include "worker/cli/output.h"

#include <stdio.h>

#include "worker/base/error.h"
#include "worker/base/utf8.h"

void output_json(json_t *value) {
  ASSERT(value);
  json_dumpf(value, stdout, JSON_REAL_PRECISION(6));
  putchar('\n');
  fflush(stdout);
  json_decref(value);
}

json_t *output_string(const void *text, size_t size) {
  return json_stringn(size ? text : "", utf8_valid_bytes(text, size));
}
