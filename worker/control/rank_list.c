#include "worker/control/rank_list.h"

#include <stdio.h>
#include <string.h>

struct rank_list rank_list_of(const bool *is_named, int rank_count) {
  int named_count = 0;
  for (int rank = 0; rank < rank_count; rank++) named_count += is_named[rank];
  struct rank_list list = {0};
  const char *before = named_count == 1 ? "rank " : "ranks ";
  for (int rank = 0; rank < rank_count; rank++) {
    if (!is_named[rank]) continue;
    int first = rank;
    while (rank + 1 < rank_count && is_named[rank + 1]) rank++;
    size_t used = strlen(list.text);
    snprintf(list.text + used, sizeof list.text - used, rank > first ? "%s%d-%d" : "%s%d", before,
             first, rank);
    before = ", ";
  }
  return list;
}
