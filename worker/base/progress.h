// A progress bar on a terminal's standard error; elsewhere, a log line every few seconds.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
  const char *label; // Printable, and kept alive by the caller.
  uint64_t total_bytes;
  double started_s, shown_s;
  bool drawn;
};

struct progress progress_start(const char *label, uint64_t total_bytes);

// Cheap enough to call often. One thread at a time.
void progress_show(struct progress *progress, uint64_t done_bytes);

// Clears the bar.
void progress_finish(struct progress *progress);
