// What the fuzz targets share: inputs made of several parts, and a folder to write them to.
#pragma once

#include "worker/base/array.h"
#include "worker/base/error.h"

// libFuzzer calls this with each input.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct input {
  const char *start;
  size_t size;
};

// Takes what comes before the next NUL, or else all that is left, off the front of `rest`.
struct input input_take_part(struct input *rest);

// A folder in TMPDIR that lasts as long as the process.
const char *scratch_folder(void);

// Replaces a file of that folder. With empty contents there is no such file afterwards.
void scratch_write(const char *name, struct input contents);

// Bad input must be called that, with a cause.
void check_refusal(const struct error *error);
