// Blocking exchanges of host memory through rank 0, by which ranks settle things among themselves.
#pragma once

#include <stddef.h>

#include "worker/base/error.h"

struct bootstrap {
  void *context;
  int rank, rank_count;
  // Rank 0 gets every rank's `own` in `all`, in order. The others may pass NULL.
  void (*gather)(void *context, const void *own, size_t bytes, void *all);
  void (*broadcast)(void *context, void *data, size_t bytes);
};

// Every rank gets every rank's `own`, in order, and frees that.
void *bootstrap_share(const struct bootstrap *ranks, const void *own, size_t bytes);

// Whether `holds` is true on every rank.
bool bootstrap_all(const struct bootstrap *ranks, bool holds);

// The same. If it is not, `why_not` becomes that of the first rank where it is false.
bool bootstrap_agree(const struct bootstrap *ranks, bool holds, struct error *why_not);
