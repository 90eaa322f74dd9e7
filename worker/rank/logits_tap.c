#include "worker/rank/logits_tap.h"

#include <string.h>

#include "worker/base/memory.h"
#include "worker/rank/forward.h"

void logits_tap_run(struct logits_tap tap, const struct forward *f, int output_count) {
  size_t parts = (size_t)f->collective->ranks.rank_count, outputs = (size_t)output_count;
  size_t width = (size_t)f->shard.vocab_width;
  size_t row_count = parts * width, all_count = outputs * row_count;
  float *gathered = NEW(float, all_count), *row = NEW(float, row_count);
  f->device->copy(f->device, gathered, f->logits, all_count * sizeof *gathered);
  device_synchronize(f->device);
  for (size_t output = 0; output < outputs; output++) {
    for (size_t part = 0; part < parts; part++)
      memcpy(row + part * width, gathered + (part * outputs + output) * width, width * sizeof *row);
    tap.take(tap.context, row);
  }
  free(gathered);
  free(row);
}
