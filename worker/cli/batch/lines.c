#include "worker/cli/batch/lines.h"

#include <ctype.h>

#include "worker/base/numbers.h"

bool lines_next(struct lines *lines) {
  lines->text.count = lines->hash = 0;
  lines->is_too_long = false;
  lines->is_blank = true;
  int byte;
  while ((byte = getc_unlocked(lines->stream)) != EOF && byte != '\n') {
    if (byte != '\r') lines->hash = hash_step(lines->hash, (uint64_t)byte);
    lines->is_blank = lines->is_blank && isspace(byte);
    lines->is_too_long = lines->text.count == lines->max_bytes;
    if (!lines->is_too_long) array_push(&lines->text, (char)byte);
  }
  lines->has_newline = byte == '\n';
  lines->number++;
  return lines->has_newline || (lines->text.count && !ferror(lines->stream));
}
