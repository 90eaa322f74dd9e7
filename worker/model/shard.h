// Which part of a model each rank of a group holds. Pure arithmetic.
#pragma once

#include "worker/model/checkpoint.h"

// Feed-forward and vocabulary slices are padded with zeros to a multiple of this.
enum { SHARD_ALIGNMENT = 16 };

struct shard {
  int rank, rank_count;
  struct range heads;    // Query heads. Never empty; the ranks' counts differ by at most one.
  struct range kv_heads; // Those that `heads` attend with. Neighbouring ranks may share one.
  struct range ffn;      // Feed-forward channels. May be empty.
  int ffn_width;         // ffn.count padded, and at least SHARD_ALIGNMENT.
  // The rank has the channels `expert_ffn` of `experts`: some of all, or all of some. It has the
  // channels `shared_ffn` of a shared expert. Widths are padded as ffn_width is.
  struct range experts, expert_ffn, shared_ffn;
  int expert_width, shared_width;
  struct range vocab; // Starts at rank * vocab_width, even where that leaves it empty.
  int vocab_width;    // The same on all ranks.
};

// Refuses more ranks than query heads.
bool shard_check(const struct model_config *config, int rank_count, struct error *error);

struct shard shard_of(const struct model_config *config, int rank, int rank_count);
