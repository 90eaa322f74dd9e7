// Names several ranks in a message.
#pragma once

#include <stdbool.h>

struct rank_list {
  char text[256];
};

// Such as "rank 3", or "ranks 2-5, 8". A very long list is cut short.
struct rank_list rank_list_of(const bool *is_named, int rank_count);
