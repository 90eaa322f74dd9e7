// Blocking exchanges of host memory through rank 0, by which ranks settle things among themselves.
#pragma once

#include <stddef.h>

#include "worker/base/error.h"

struct transport {
  void *context;
  int rank, rank_count;
  // Rank 0 gets every rank's `own` in `all`, in order. The others may pass NULL.
  void (*gather)(void *context, const void *own, size_t bytes, void *all);
  void (*broadcast)(void *context, void *data, size_t bytes);
};

// Every rank gets every rank's `own`, in order, and frees that.
void *transport_share(const struct transport *ranks, const void *own, size_t bytes);

// Whether `holds` is true on every rank.
bool transport_all(const struct transport *ranks, bool holds);

// The same. If it is not, `why_not` becomes that of the first rank where it is false.
bool transport_agree(const struct transport *ranks, bool holds, struct error *why_not);
