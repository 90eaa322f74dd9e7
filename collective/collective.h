// What the ranks of a group do together. Every rank makes the same calls in the same order, on
// device memory, and each is queued on the device's stream. A failure is fatal.
//
// A collective is a stack of paths, with the fastest on top. Each takes the messages that are small
// enough for it, and leaves the rest to the one beneath.
#pragma once

#include "collective/bootstrap.h"
#include "kernels/kernels.h"

// Slowest first. The bottom of a stack is one of the first two.
enum path { PATH_HOST, PATH_NCCL, PATH_WINDOW, PATH_PEER, PATH_COUNT };

struct collective {
  struct device *device;
  struct bootstrap ranks;
  // Where this rank puts its partial sums, with room for `max_count` activations. Between sums it
  // is free for any use.
  void *partial_sums;
  size_t max_count;

  enum path path;
  struct collective *beneath;
  size_t max_sum_bytes, max_part_bytes;

  // The path's own forms of the calls below. The last three may be NULL.
  void (*reduce_into)(struct collective *collective, void *residual, size_t count);
  void (*all_gather)(struct collective *collective, void *parts, size_t bytes);
  void (*close)(struct collective *collective);
  const char *(*failure)(struct collective *collective);
  void (*abort)(struct collective *collective);
  void (*trust)(struct collective *collective); // Once it is proved, waits have no time limit.
};

// As logs and reports show it.
const char *path_name(enum path path);

// Why a path may hang or be wrong, and what to try.
const char *path_likely_fault(enum path path);

// residual[i] += the ranks' partial_sums[i], with the same bits on every rank. Spoils the partial
// sums.
void collective_reduce_into(struct collective *collective, void *residual, size_t count);

// `parts` holds one part of `bytes`, a multiple of 4, for each rank. Fills in the others' from
// their own.
void collective_all_gather(struct collective *collective, void *parts, size_t bytes);

// What has gone wrong behind the stream's back, or NULL. Any thread may ask.
const char *collective_failure(struct collective *collective);

// Call it before ending the process over a failure that a lost rank may have caused. A dying
// process can close NCCL's sockets well before its link to rank 0, and only that link can name the
// rank.
void collective_await_better_cause(void);

// Lets kernels that wait for a peer give up, as the process is about to exit. From any thread.
void collective_abort(struct collective *collective);

// The paths that sums take, as in "peer memory up to 256 KiB, and above that NCCL". To be freed.
char *collective_describe(const struct collective *collective);

// Closes the top path, and returns what lay beneath it, or NULL. Graphs that have captured it must
// be dropped first.
struct collective *collective_close_top(struct collective *collective);
