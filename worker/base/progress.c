#include "worker/base/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/base/numbers.h"

static const char BAR[] = "==============================";
static const double REDRAW_PERIOD_S = 0.1, LOG_PERIOD_S = 5;

struct progress progress_start(const char *label, uint64_t total_bytes) {
  double now_s = clock_now_s();
  return (struct progress){
      .label = label, .total_bytes = total_bytes, .started_s = now_s, .shown_s = now_s};
}

void progress_show(struct progress *progress, uint64_t done_bytes) {
  double now_s = clock_now_s();
  if (now_s - progress->shown_s < REDRAW_PERIOD_S) return;
  bool terminal = isatty(STDERR_FILENO);
  if (!terminal && now_s - progress->shown_s < LOG_PERIOD_S) return;
  progress->shown_s = now_s;

  double share = (double)done_bytes / (double)MAX(MAX(progress->total_bytes, done_bytes), 1);
  double total_mb = (double)progress->total_bytes / 1e6;
  double rate_mb_s = (double)done_bytes / 1e6 / (now_s - progress->started_s);
  if (terminal) {
    int width = (int)sizeof BAR - 1;
    fprintf(stderr, "\r\033[K%.32s [%-*.*s] %3.0f%% of %.0f MB, %.0f MB/s", progress->label, width,
            (int)(share * width), BAR, share * 100, total_mb, rate_mb_s);
    progress->drawn = true;
  } else {
    log_info("%s: %.0f%% of %.0f MB, %.0f MB/s", progress->label, share * 100, total_mb, rate_mb_s);
  }
}

void progress_finish(struct progress *progress) {
  if (progress->drawn) fputs("\r\033[K", stderr);
  progress->drawn = false;
}
