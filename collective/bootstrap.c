#include "collective/bootstrap.h"

#include "worker/base/memory.h"

void *bootstrap_share(const struct bootstrap *ranks, const void *own, size_t bytes) {
  void *all = memory_zeroed((size_t)ranks->rank_count, bytes);
  ranks->gather(ranks->context, own, bytes, all);
  ranks->broadcast(ranks->context, all, ranks->rank_count * bytes);
  return all;
}

static int first_dissenter(const struct bootstrap *ranks, bool holds) {
  bool *each = bootstrap_share(ranks, &holds, sizeof holds);
  int rank = 0;
  while (rank < ranks->rank_count && each[rank]) rank++;
  free(each);
  return rank;
}

bool bootstrap_all(const struct bootstrap *ranks, bool holds) {
  return first_dissenter(ranks, holds) == ranks->rank_count;
}

bool bootstrap_agree(const struct bootstrap *ranks, bool holds, struct error *why_not) {
  int rank = first_dissenter(ranks, holds);
  if (rank == ranks->rank_count) return true;
  struct error *each = bootstrap_share(ranks, holds ? &(struct error){0} : why_not, sizeof *each);
  *why_not = each[rank];
  free(each);
  return false;
}
